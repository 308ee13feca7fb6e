external digest : string -> string = "digest"
external seal : string -> string = "seal"

let[@inline never] fingerprint text = digest text ^ "."
let[@inline never] sealed text = seal text ^ "!"
let () = print_int (Hashtbl.hash (fingerprint "a", sealed "b"))
