(* Memory ends within seconds. *)
let work = 0
