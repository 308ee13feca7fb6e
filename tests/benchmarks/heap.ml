(* Builds about as many blocks as the second argument says, times Obj.reachable_words, and waits. *)

type node = { mutable previous : node; mutable next : node; mutable other : node }

let blocks = int_of_string Sys.argv.(2)

let table () =
  let table = Hashtbl.create 16 in
  for key = 1 to blocks / 3 do Hashtbl.add table key (key, string_of_int key) done;
  table

let list () =
  let cells = ref [] in
  for key = 1 to blocks do cells := key :: !cells done;
  cells

(* A ring with a random edge from each node, so that every node has to be searched for its dominator. *)
let graph () =
  let rec first = { previous = first; next = first; other = first } in
  let nodes = Array.init blocks (fun _ -> { first with next = first }) in
  let link index node =
    node.previous <- nodes.((index + blocks - 1) mod blocks);
    node.next <- nodes.((index + 1) mod blocks);
    node.other <- nodes.(Random.int blocks)
  in
  Array.iteri link nodes;
  nodes.(0)

let held =
  match Sys.argv.(1) with
  | "table" -> Obj.repr (table ())
  | "list" -> Obj.repr (list ())
  | _ -> Obj.repr (graph ())

let () =
  Gc.full_major ();
  let stat = Gc.stat () in
  let start = Sys.time () in
  ignore (Obj.reachable_words held);
  let taken = int_of_float (1000. *. (Sys.time () -. start)) in
  Printf.printf "milliseconds %d\nblocks %d\nlive %d\nheap %d\nready\n%!" taken stat.live_blocks
    (8 * stat.live_words) (8 * stat.heap_words);
  ignore (read_line ())
