(* Memory lasts for minutes under emulation. *)
let work = 400_000
