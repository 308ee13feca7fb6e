(* OCaml 4 has no effects, so the work runs on its only stack. *)

let[@inline never] run work = work (); ignore (Sys.opaque_identity work)
