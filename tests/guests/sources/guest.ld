/* Text has pages of its own: an emulator slows down on a page with both code and data. */
PHDRS { text PT_LOAD; data PT_LOAD; note PT_NOTE; }
SECTIONS {
  .text : { *(.text.boot) *(.text .text.*) } :text
  .rodata : { *(.rodata .rodata.*) }
  .eh_frame : { *(.eh_frame) }
  .note.Xen : { *(.note.Xen) } :text :note
  . = ALIGN(4096);
  .data : { *(.data) } :data
  .bss : { *(.bss) }
  /DISCARD/ : { *(.note.gnu.*) }
}
