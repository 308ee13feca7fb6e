(* Holds memory in every way that a heap profile tells apart. It prints the runtime's own count of
   each, in bytes, and waits for a line of input. Then it adds to two of them, and does so again. *)

module Names = Map.Make (String)
module Numbers = Set.Make (Int)

external keep_in_c : string -> unit = "holders_keep"

let text size = String.init size (fun index -> "SECRET-CONTENT".[index mod 14])
let buffer size = Bigarray.(Array1.init char c_layout size (fun _ -> 'b'))
let table = Hashtbl.create 16
let buffers = ref []
let second_ref = ref []
let numbers = List.init 30_000 float_of_int
let names = Names.of_seq (List.to_seq (List.init 3000 (fun n -> (string_of_int n, text 20))))
let primes = Numbers.of_list (List.init 5000 Fun.id)
let jobs = Queue.of_seq (List.to_seq (List.init 4000 (fun _ -> text 30)))
let slots = Array.init 6000 (fun n -> Some n)

let[@inline never] make_counter () =
  let seen = text 70_000 in
  fun index -> seen.[index]

let counter = make_counter ()
let[@inline never] look_up words index = words.(index)
let partial = Sys.opaque_identity look_up [| text 60_000 |]

let[@inline never] slices whole = List.init 10 (fun n -> Bigarray.Array1.sub whole n 100)
let views = slices (buffer 1_000_000)

let left, right =
  let both = text 90_000 in
  (Sys.opaque_identity (ref both), Sys.opaque_identity (ref both))

let[@inline never] wait_with promise =
  let request = text 1000 in
  Lwt.bind promise (fun () -> Lwt.return (String.length request))

let waiting =
  let promise, _ = Lwt.wait () in
  for _ = 1 to 200 do ignore (wait_with promise) done;
  promise

let weak_key = text 10

module Weak_table = Ephemeron.K1.Make (struct
  type t = string
  let equal = ( == )
  let hash = Hashtbl.hash
end)

let weak_table = Weak_table.of_seq (Seq.return (weak_key, text 50_000))
let parked = Parked.park (fun () -> text 80_000)

let[@inline never] finalise_with () =
  let farewell = text 40_000 in
  Gc.finalise (fun _ -> print_string farewell) weak_key

let[@inline never] grow () =
  for _ = 1 to 2000 do Hashtbl.add table (Hashtbl.length table) (text 200) done;
  for _ = 1 to 50 do buffers := buffer 4096 :: !buffers done;
  second_ref := text 100 :: !second_ref

let report () =
  let show name words = Printf.printf "%s %d\n" name (8 * words) in
  let reachable name value = show name (Obj.reachable_words (Obj.repr value)) in
  reachable "table" table;
  reachable "buffers" buffers;
  reachable "numbers" numbers;
  reachable "names" names;
  reachable "primes" primes;
  reachable "jobs" jobs;
  reachable "slots" slots;
  Gc.full_major ();
  let stat = Gc.stat () in
  show "live" stat.live_words;
  Gc.minor ();
  let stat = Gc.quick_stat () in
  show "heap" stat.heap_words;
  show "minor" (int_of_float stat.minor_words);
  show "promoted" (int_of_float stat.promoted_words);
  show "major" (int_of_float stat.major_words);
  Printf.printf "minor_collections %d\nmajor_collections %d\n" stat.minor_collections
    stat.major_collections

let[@inline never] drop () = ignore (Sys.opaque_identity (text 30_000, buffer 20_000))

external start_again : unit -> unit = "holders_exec"

let[@inline never] converse () =
  let local = text 100_000 in
  let rec loop () =
    print_endline "ready";
    (match read_line () with
     | "drop" -> drop ()
     | "exec" -> start_again ()
     | "spin" -> print_endline "ready"; while true do ignore (Sys.opaque_identity (text 100)) done
     | _ -> grow (); report ());
    loop ()
  in
  grow ();
  report ();
  (try loop () with End_of_file -> ());
  ignore (Sys.opaque_identity local)

let () =
  keep_in_c (text 120_000);
  finalise_with ();
  converse ()
