ENTRY(_start32)
PHDRS { code PT_LOAD; variables PT_LOAD; notes PT_NOTE; }
SECTIONS {
  . = 1M;
  .text : { *(.text*) } :code
  .rodata : { *(.rodata*) }
  .eh_frame : { *(.eh_frame) }
  .note.Xen ALIGN(4) : { *(.note.Xen) } :code :notes
  .data ALIGN(4K) : { *(.data*) } :variables
  .bss : { *(.bss*) }
  /DISCARD/ : { *(.comment) *(.note.gnu.*) }
}
