(* A continuation whose stack alone holds a value. *)

open Effect
open Effect.Deep

type _ Effect.t += Park : unit Effect.t

let[@inline never] hold make =
  let held = make () in
  perform Park;
  ignore (Sys.opaque_identity held);
  None

let park make =
  try_with hold make
    { effc = (fun (type a) (performed : a Effect.t) ->
        match performed with
        | Park -> Some (fun (k : (a, _) continuation) -> Some (Obj.repr k))
        | _ -> None) }
