let[@inline never] consume value = ignore (Sys.opaque_identity value)

module Cart = struct
  let[@inline never] total items = consume items; List.length items
end

module Stock = struct
  let[@inline never] total items = consume items; 2 * List.length items
end

let[@inline never] ( >>= ) value next = consume value; next value

let[@inline never] checkout items =
  List.iter (fun item -> consume item; consume items) items;
  List.iter (fun item -> consume items; consume item) items;
  List.rev_map (fun item -> item + 1) items

let[@inline never] price item = consume item; 1
let[@inline never] price item = price item + 1

let[@inline never] discounts rate =
  ( (fun a -> a * rate),
    fun a b -> a * rate - b )

let () = [ 1 ] >>= fun items -> consume (checkout items, Cart.total, Stock.total, price, discounts)
