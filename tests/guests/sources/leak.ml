(* Keeps something of every request, in a hash table and in a list of buffers, until memory ends. *)

open Lwt.Infix

type session = { id : int; token : string }
type buffer = { data : (char, Bigarray.int8_unsigned_elt, Bigarray.c_layout) Bigarray.Array1.t }

let sessions : (int, session) Hashtbl.t = Hashtbl.create 16
let replies : buffer list ref = ref []
let settings = List.init 1000 string_of_int

let[@inline never] handle id =
  Hashtbl.replace sessions id { id; token = String.make 400 's' };
  if id mod 16 = 0 then begin
    let data = Bigarray.(Array1.create char c_layout 2048) in
    Bigarray.Array1.fill data 'r';
    replies := { data } :: !replies
  end;
  for _ = 1 to Pace.work do
    ignore (Sys.opaque_identity (ref id))
  done

let rec serve id =
  if id = Scheduler.rounds then Lwt.return_unit
  else Lwt.pause () >>= fun () -> handle id; serve (id + 1)

let () = Scheduler.run [ serve 0 ]
