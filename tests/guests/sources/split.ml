(* Three Lwt tasks that do the same work 50, 30 and 20 times a round. *)

open Lwt.Infix
module Table = Map.Make (Int)

let[@inline never] fill_table () =
  let table = ref Table.empty in
  for key = 1 to 200 do
    table := Table.add ((key * 37) land 63) key !table
  done;
  ignore (Sys.opaque_identity !table)

let[@inline never] compress () = for _ = 1 to 50 do fill_table () done
let[@inline never] checksum () = for _ = 1 to 30 do fill_table () done
let[@inline never] encrypt () = for _ = 1 to 20 do fill_table () done

let rec compress_task rounds =
  if rounds = 0 then Lwt.return_unit
  else Lwt.pause () >>= fun () -> compress (); compress_task (rounds - 1)

let rec checksum_task rounds =
  if rounds = 0 then Lwt.return_unit
  else Lwt.pause () >>= fun () -> checksum (); checksum_task (rounds - 1)

let rec encrypt_task rounds =
  if rounds = 0 then Lwt.return_unit
  else Lwt.pause () >>= fun () -> encrypt (); encrypt_task (rounds - 1)

let () =
  let rounds = Scheduler.rounds in
  Scheduler.run [ compress_task rounds; checksum_task rounds; encrypt_task rounds ]
