(* Every way in which OCaml leaves the ordinary call and return, in one short round. *)

open Lwt.Infix

external c_call : int -> int = "torture_c_call"
external c_noalloc : int -> int = "torture_noalloc" [@@noalloc]
external c_stack_arguments : int -> int -> int -> int -> int -> int -> int -> int -> int
  = "bytecode_is_not_built" "torture_stack_arguments"
external c_callback : (int -> int) -> int -> int = "torture_callback"
external c_callback_catching : (int -> int) -> int -> int = "torture_callback_catching"
external c_raise : unit -> int = "torture_raise"

let keep value = ignore (Sys.opaque_identity value)
let survivors = Array.make 64 []

let[@inline never] call_c () =
  for i = 1 to 8 do
    keep (c_call i + c_noalloc i + c_stack_arguments i 2 3 4 5 6 7 8 + Hashtbl.hash i)
  done

let[@inline never] rec raise_from depth =
  if depth = 0 then failwith "torture" else 1 + raise_from (depth - 1)

let[@inline never] reraise depth = try raise_from depth with Not_found -> 0

let[@inline never] raise_exceptions () =
  for depth = 1 to 4 do
    keep (try reraise depth with Failure _ -> 0);
    keep (try c_raise () with Failure _ -> 0);
    keep (try survivors.(Sys.opaque_identity 64) with Invalid_argument _ -> []);
    keep (try if Sys.opaque_identity true then raise_notrace Exit else 1 with Exit -> 0)
  done

let[@inline never] collect_inside_try () =
  try
    for i = 0 to 999 do
      let cell = Sys.opaque_identity [ i; i ] in
      if i land 31 = 0 then survivors.((i lsr 5) land 63) <- cell
    done
  with Exit -> ()

let[@inline never] call_back () =
  keep (c_callback (fun n -> 1 + c_callback (fun n -> call_c (); n) n) 1);
  keep (c_callback (fun n -> collect_inside_try (); n) 1);
  keep (c_callback_catching raise_from 2);
  keep (try c_callback raise_from 2 with Failure _ -> 0)

(* A new fiber's stack is small, so in OCaml 5 this makes it grow in every round. *)
let[@inline never] rec grow_stack depth = if depth = 0 then 0 else 1 + grow_stack (depth - 1)

let[@inline never] work () =
  keep (grow_stack 150);
  call_c ();
  raise_exceptions ();
  collect_inside_try ();
  call_back ()

let[@inline never] promise_chain () =
  let first, resolver = Lwt.wait () in
  let rec extend promise links =
    if links = 0 then promise else extend (promise >|= fun n -> c_call n + 1) (links - 1)
  in
  let last = extend first 6 >>= fun n -> Lwt.return (raise_from (n land 1)) in
  Lwt.wakeup resolver 0;
  Lwt.catch (fun () -> last) (fun _ -> Lwt.return 0)

let[@inline never] round () =
  work ();
  Fibers.run work;
  keep (promise_chain ())

let rec task rounds =
  if rounds = 0 then Lwt.return_unit else Lwt.pause () >>= fun () -> round (); task (rounds - 1)

let () =
  (* The smallest minor heap, so that every round collects. *)
  Gc.set { (Gc.get ()) with minor_heap_size = 4096 };
  Scheduler.run [ task Scheduler.rounds ]
