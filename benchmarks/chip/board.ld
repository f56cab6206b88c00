/* FLASH_BYTES and RAM_BYTES are given to the linker, which refuses a program that needs more. */
MEMORY {
  FLASH (rx) : ORIGIN = 0, LENGTH = FLASH_BYTES
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = RAM_BYTES
}
ENTRY(reset)
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.ARM.extab*) } > FLASH
  .ARM.exidx : { *(.ARM.exidx*) } > FLASH
  .data : ALIGN(4) { data_start = .; *(.data*) . = ALIGN(4); data_end = .; } > RAM AT > FLASH
  data_load = LOADADDR(.data);
  .bss (NOLOAD) : ALIGN(4) { bss_start = .; *(.bss*) *(COMMON) . = ALIGN(4); bss_end = .; } > RAM
  stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
