(* OCaml 4 has no fibers, so the value is simply kept. *)

let park make = ref (make ())
