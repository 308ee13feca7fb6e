(* Lwt tasks that wait for work in every way, that stall the event loop, and that are stuck.

   Each function that waits is on one line. It adds that line to [p], a byte for each, so that
   [work] can record who asked for it. *)

open Lwt.Infix

external scenario : unit -> int = "read_scenario" [@@noalloc]
external pace : unit -> int = "read_pace" [@@noalloc]
external record_askers : int -> unit = "record_askers" [@@noalloc]
external record_stall : bool -> unit = "record_stall" [@@noalloc]

let at line p = (p lsl 8) lor line
let steps = ref 1

(* About 1 ms of the simulator's time for 66 steps. [compare] is a call into C. *)
let[@inline never] digest steps =
  for step = 1 to steps * pace () do
    ignore (Sys.opaque_identity (compare [ Some step ] (Sys.opaque_identity [ None ])))
  done

let[@inline never] work p = record_askers p; digest !steps; record_askers 0; Lwt.return_unit
let[@inline never] finish p = ignore (Sys.opaque_identity p); Lwt.return_unit
let[@inline never] broken () = Lwt.pause () >>= fun () -> Lwt.fail Exit
let[@inline never] read_block p = let p = at __LINE__ p in Lwt.pause () >>= fun () -> work p
let[@inline never] query p = let p = at __LINE__ p in read_block p >>= fun () -> finish p
let[@inline never] handle_user p = let p = at __LINE__ p in query p >>= fun () -> finish p
let[@inline never] handle_order p = let p = at __LINE__ p in query p >>= fun () -> finish p

let mutex = Lwt_mutex.create ()
let condition : unit Lwt_condition.t = Lwt_condition.create ()
let soon action = Lwt.on_success (Lwt.pause ()) action
let[@inline never] finish_with p _ () = ignore (finish p); finish p
let curried_line = __LINE__ - 1

let map p = let p = at __LINE__ p in query p >|= fun () -> ignore (finish p)
let catch p = let p = at __LINE__ p in Lwt.catch (fun () -> query p) (fun _ -> finish p)
let caught p = let p = at __LINE__ p in Lwt.catch broken (fun _ -> work p)
let try_bind p = let p = at __LINE__ p in Lwt.try_bind (fun () -> query p) (fun () -> work p) Lwt.fail
let try_failed p = let p = at __LINE__ p in Lwt.try_bind broken Lwt.return (fun _ -> work p)
let finalize p = let p = at __LINE__ p in Lwt.finalize (fun () -> query p) (fun () -> finish p)
let join p = let p = at __LINE__ p in Lwt.join [ handle_user p; handle_order p ] >>= fun () -> finish p
let both p = let p = at __LINE__ p in Lwt.both (handle_user p) (query p) >>= fun _ -> finish p
let all p = let p = at __LINE__ p in Lwt.all [ query p; map p; catch p ] >>= fun _ -> finish p
let pick p = let p = at __LINE__ p in Lwt.pick [ query p; fst (Lwt.task ()) ] >>= fun () -> finish p
let choose p = let p = at __LINE__ p in Lwt.choose [ fst (Lwt.wait ()); query p ] >>= fun () -> finish p
let protected p = let p = at __LINE__ p in Lwt.protected (Lwt.no_cancel (query p)) >>= fun () -> finish p
let async _ = Lwt.async (fun () -> handle_user 0); Lwt.pause ()
let curried p = query (at curried_line p) >>= Sys.opaque_identity finish_with p ()
let rec again n p = if n = 0 then query p else Lwt.pause () >>= fun () -> again (n - 1) p
let proxies p = let p = at __LINE__ p in again 3 p >>= fun () -> finish p
let rec nest n p = if n = 0 then query p else nest (n - 1) p >>= fun () -> finish p
let nested p = nest 20 (at (__LINE__ - 1) p)
let mutual p = let p = at __LINE__ p in let rec a () = if p = 0 then b () else finish p and b () = ignore (a ()); finish p in query p >>= b
let locked p = let p = at __LINE__ p in Lwt_mutex.with_lock mutex (fun () -> query p) >>= fun () -> finish p
let contended p = let p = at __LINE__ p in Lwt.join [ locked p; locked p ] >>= fun () -> finish p
let signalled p = let p = at __LINE__ p in soon (Lwt_condition.signal condition); Lwt_condition.wait condition >>= fun () -> work p
let pulled p = let p = at __LINE__ p in Lwt_stream.next (Lwt_stream.from (fun () -> query p >|= Option.some)) >>= fun () -> finish p
let pushed p = let p = at __LINE__ p in let s, push = Lwt_stream.create () in soon (fun () -> push (Some ())); Lwt_stream.next s >>= fun () -> work p
let watched p = let p = at __LINE__ p in let q = query p in let r = q >>= fun () -> finish p in Lwt.on_failure q raise; r
let earlier q p = Lwt.async (fun () -> q >>= fun () -> finish p)
let shared p = let p = at __LINE__ p in let q = query p in earlier q p; q >>= fun () -> finish p

(* What lwt_ppx makes of let%lwt, try%lwt, match%lwt with an exception, and [%finally]. *)
let let_lwt p = let p = at __LINE__ p in Lwt.backtrace_bind (fun e -> try raise e with e -> ignore (finish p); e) (query p) (fun () -> work p)
let try_lwt p = let p = at __LINE__ p in Lwt.backtrace_catch (fun e -> ignore (finish p); e) (fun () -> query p >>= fun () -> ignore (finish p); broken ()) (fun _ -> work p)
let match_lwt p = let p = at __LINE__ p in Lwt.backtrace_try_bind (fun e -> ignore (finish p); e) (fun () -> query p) (fun () -> work p) Lwt.fail
let finally_lwt p = let p = at __LINE__ p in Lwt.backtrace_finalize (fun e -> ignore (finish p); e) (fun () -> query p) (fun () -> finish p)

let forms =
  [| map; catch; caught; try_bind; try_failed; finalize; join; both; all; pick; choose; protected;
     async; curried; proxies; nested; mutual; contended; signalled; pulled; pushed; watched; shared;
     let_lwt; try_lwt; match_lwt; finally_lwt |]

let rec serve handle round =
  if round = Scheduler.rounds then Lwt.return_unit
  else handle round (at __LINE__ 0) >>= fun () -> serve handle (round + 1)

let split round = if round * 7 mod 10 < 7 then handle_user else handle_order
let every_form round = forms.(round mod Array.length forms)

(* One call in 200 is 300 times as long as the others. [collect] runs in the middle of each. *)
let[@inline never] index collect round _ =
  Lwt.pause () >|= fun () ->
  let is_long = round mod 200 = 199 in
  record_stall is_long;
  digest (if is_long then 10_000 else 33);
  collect is_long;
  digest (if is_long then 10_000 else 33);
  record_stall false

(* Timers and event channels have the shapes that they have in MirageOS. *)
type sleeper = { time : int64; mutable canceled : bool; thread : unit Lwt.u }
type port = { mutable counter : int; c : unit Lwt_condition.t }

let sleepers = ref []
let ports = Array.init 1024 (fun _ -> { counter = min_int; c = Lwt_condition.create () })
let never_released = Lwt_mutex.create ()
let never_signalled : unit Lwt_condition.t = Lwt_condition.create ()
let mailbox : unit Lwt_mvar.t = Lwt_mvar.create_empty ()
let requests, push_request = Lwt_stream.create ()
let backlog = Lwt_mutex.create ()
let kept = ref []

let sleep time =
  let promise, thread = Lwt.task () in
  let sleeper = { time; canceled = false; thread } in
  sleepers := sleeper :: !sleepers;
  Lwt.on_cancel promise (fun () -> sleeper.canceled <- true);
  promise

let[@inline never] update_stock n = Lwt_mutex.lock never_released >>= fun () -> finish n
let[@inline never] handle_checkout n = update_stock n >>= fun () -> finish n
let[@inline never] await_signal n = Lwt_condition.wait never_signalled >>= fun () -> finish n
let[@inline never] await_request n = Lwt_stream.next requests >>= fun () -> finish n
let[@inline never] await_mail n = Lwt_mvar.take mailbox >>= fun () -> finish n
let[@inline never] await_timer n = sleep (Int64.of_int (n * 1_000_000_000)) >>= fun () -> finish n
let[@inline never] await_packet n = Lwt_condition.wait ports.(9).c >>= fun () -> finish n
let[@inline never] await_cache filled n = filled >>= fun () -> finish n
let[@inline never] await_itself own n = Lwt.pause () >>= fun () -> !own >>= fun () -> finish n
let[@inline never] enqueue n = Lwt_mutex.lock backlog >>= fun () -> finish n
let[@inline never] forgotten n = fst (Lwt.wait ()) >>= fun () -> finish n

let get_stuck () =
  let start count task = for n = 1 to count do Lwt.async (fun () -> task n) done in
  ignore (Lwt_mutex.lock never_released, Lwt_mutex.lock backlog);
  start 7 handle_checkout;
  start 3 await_signal;
  start 2 await_request;
  start 1 await_mail;
  start 4 await_timer;
  start 1 await_packet;
  start 5 (await_cache (await_mail 0));
  start 6 forgotten;
  let own = ref Lwt.return_unit in
  own := await_itself own 0;
  kept := [ Obj.repr own; Obj.repr (Parked.park Sys.opaque_identity) ];
  print_endline "stuck"

let pile_up round p = if round mod 50 = 0 && round < 500_000 then Lwt.async (fun () -> enqueue round); handle_user p

let () =
  let run work_steps handle = steps := work_steps; Scheduler.run [ serve handle 0 ] in
  match scenario () with
  | 0 -> run 100 split
  | 1 -> run 3 every_form
  | 2 -> Gc.set { (Gc.get ()) with minor_heap_size = 4096 }; run 40 every_form
  | 3 -> run 0 (index ignore)
  | 4 -> run 0 (index (fun _ -> Gc.minor ()))
  | 5 -> run 0 (index (fun is_long -> if is_long then Gc.compact ()))
  | _ -> get_stuck (); run 100 pile_up
