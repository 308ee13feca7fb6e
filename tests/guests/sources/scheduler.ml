(* A main loop like MirageOS's, which needs no Unix library. *)

let rounds = if Array.length Sys.argv > 1 then int_of_string Sys.argv.(1) else max_int

let run tasks =
  Printexc.record_backtrace true;
  let all = Lwt.join tasks in
  while Lwt.poll all = None do
    Lwt.wakeup_paused ()
  done
