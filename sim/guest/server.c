/* The unikernel: each request is received, parsed, answered and sent by a callback of its own. */
#include "guest.h"

#define FULL_SEGMENT 1460
#define REQUEST_SIZE 400

/* Defines a function that works and allocates a little before it runs the statements given. */
#define STAGE(name, symbol, steps, ...) \
    OCAML(name, symbol);                \
    void name(void)                     \
    {                                   \
        work(steps);                    \
        allocate(steps / 3);            \
        __VA_ARGS__;                    \
    }

#define TIMES(count) for (unsigned left = (count); left; left--)

STAGE(find_flow, "Stdlib__Hashtbl.find_1307", 25, caml_hash(); caml_compare())
STAGE(parse_tcp, "Tcp__Tcp_packet.of_cstruct_688", 70, mirage_tcpip_ones_complement_checksum(REQUEST_SIZE))
STAGE(reassemble, "Tcp__Segment.input_1544", 140)
STAGE(tcp_input, "Tcp__Flow.input_2210", 50, parse_tcp(); find_flow(); reassemble())
STAGE(ipv4_input, "Static_ipv4.input_1033", 60, tcp_input())
STAGE(ethernet_input, "Ethernet.input_742", 35, ipv4_input())
STAGE(receive, "Netif.rx_poll_1671", 60, mirage_xen_gnttab_map(); ethernet_input())

STAGE(lowercase, "Stdlib__Bytes.lowercase_ascii_612", 30)
STAGE(add_header, "Cohttp__Header.add_433", 15, lowercase())
STAGE(parse_headers, "Cohttp__Header_io.parse_871", 90, TIMES(7) add_header())
STAGE(parse_uri, "Uri.of_string_2764", 210)
STAGE(read_request, "Cohttp__Request.read_1395", 50, parse_uri(); parse_headers())

STAGE(find_route, "Stdlib__Map.find_506", 20, TIMES(4) caml_compare())
STAGE(add_string, "Stdlib__Buffer.add_string_589", 12, caml_blit_bytes(200))
STAGE(escape_html, "Dune__exe__Template.escape_html_318", 170, add_string())
STAGE(format, "CamlinternalFormat.make_printf_3518", 75, add_string())
STAGE(render_row, "Dune__exe__Template.render_row_402", 25, escape_html(); format())
STAGE(render_page, "Dune__exe__Template.render_page_455", 60, TIMES(8) render_row())
STAGE(write_string, "Yojson__Safe.write_string_1120", 55, add_string())
STAGE(write_json, "Yojson__Safe.to_string_1876", 110, TIMES(9) write_string())
STAGE(serve_api, "Dune__exe__Unikernel.serve_api_731", 80, write_json())
STAGE(read_file, "Mirage_kv_mem.get_964", 90, find_route(); caml_blit_bytes(4000))
STAGE(serve_file, "Dune__exe__Unikernel.serve_file_702", 40, read_file())
STAGE(serve_page, "Dune__exe__Unikernel.serve_page_766", 40, render_page())

static const closure routes[] = {serve_page, serve_page, serve_api, serve_file, serve_file};
STAGE(dispatch, "Dune__exe__Unikernel.dispatch_810", 30, find_route(); routes[random_below(5)]())

STAGE(push_to_ring, "Netif.write_1902", 45, caml_blit_bytes(FULL_SEGMENT); mirage_xen_evtchn_notify())
STAGE(ipv4_write, "Static_ipv4.write_1110", 40, push_to_ring())
STAGE(checksum, "Tcpip_checksum.ones_complement_281", 8, mirage_tcpip_ones_complement_checksum(FULL_SEGMENT))
STAGE(transmit, "Tcp__Wire.xmit_597", 45, checksum(); ipv4_write())
STAGE(tcp_write, "Tcp__Flow.writev_2455", 50, TIMES(1 + random_below(3)) transmit())
STAGE(write_response, "Cohttp__Response.write_1218", 60, format(); tcp_write())

static const closure tasks[] = {receive, read_request, dispatch, write_response};

OCAML(handle_events, "Xen_os__Activations.run_536");
void handle_events(void)
{
    for (unsigned task = 0; task < sizeof tasks / sizeof *tasks; task++)
        lwt_wakeup(tasks[task], random_below(4));
}

STAGE(expire_timers, "Tcp__Tcptimer.timerloop_389", 120)
STAGE(restart_threads, "Xen_os__Time.restart_threads_470", 20, lwt_wakeup(expire_timers, 0))

OCAML(main_loop, "Xen_os__Main.run_344");
void main_loop(void)
{
    for (;;) {
        restart_threads();
        TIMES(1 + random_below(4)) handle_events();
        mirage_xen_evtchn_block_domain(500 + random_below(8000));
    }
}

void unikernel_entry(void) { main_loop(); }
