(* Runs work in nested effect fibers, through every kind of stack switch. *)

open Effect
open Effect.Deep

type _ Effect.t += Inner : unit Effect.t | Outer : unit Effect.t | Refused : unit Effect.t

let[@inline never] performer work =
  perform Inner;
  work ();
  perform Outer;
  (try perform Refused with Exit -> ());
  raise Not_found

(* Passes Outer and Refused on to its parent. *)
let[@inline never] inner_handler work =
  try try_with performer work
      { effc = (fun (type a) (performed : a Effect.t) ->
          match performed with
          | Inner -> Some (fun (k : (a, unit) continuation) -> continue k ())
          | _ -> None) }
  with Not_found -> ()

(* Resumes from a frame of its own, so the fiber has a new parent. *)
let[@inline never] resume_elsewhere k = continue k (); ignore (Sys.opaque_identity k)

let[@inline never] run work =
  try_with inner_handler work
    { effc = (fun (type a) (performed : a Effect.t) ->
        match performed with
        | Outer -> Some (fun (k : (a, unit) continuation) -> resume_elsewhere k)
        | Refused -> Some (fun (k : (a, unit) continuation) -> discontinue k Exit)
        | _ -> None) }
