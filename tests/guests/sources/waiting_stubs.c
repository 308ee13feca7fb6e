/* Tests choose what the guest does by changing a copy of its image, and read what it records. */
#include <caml/mlvalues.h>

__attribute__((section(".data"))) volatile long scenario = 0, pace = 1;
volatile long askers, stalling, stalls;

value read_scenario(value unit) { return Val_long(scenario); }
value read_pace(value unit) { return Val_long(pace); }
value record_askers(value lines) { askers = Long_val(lines); return Val_unit; }
value record_stall(value on) { stalling = Bool_val(on); stalls += stalling; return Val_unit; }
