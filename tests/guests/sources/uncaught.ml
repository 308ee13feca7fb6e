(* Works for a while, and then ends on an exception. As in MirageOS, another is raised on the way
   out, so the one that the runtime remembers is not the one to blame. *)

exception Corrupt_index of string

let[@inline never] check_index round =
  if round = 200 then raise (Corrupt_index (String.concat "-" [ "private"; "data" ]))

let[@inline never] audit round =
  check_index round;
  List.init 10 Fun.id

let () =
  at_exit (fun () -> try ignore (List.assoc 1 []) with Not_found -> ());
  for round = 1 to Scheduler.rounds do
    ignore (Sys.opaque_identity (audit round))
  done
