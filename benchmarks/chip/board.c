/* Starts an emulated Cortex-M, and runs a model on each frame of the host's file `frames.bin`.
   MODEL is the prefix of its names. Without it, this is the empty program. */
#include <stdint.h>

extern uint32_t data_load[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];
#define SYSTICK ((volatile uint32_t *)0xE000E010) /* Its control, reload and value. */
#define UNUSED_STACK 0xDEADBEEF

/* Semihosting, by which QEMU does things for its guest. */
enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x18, FAILURE = 0x20023, SUCCESS = 0x20026 };
static int ask_host(int call, uintptr_t argument) {
  register int r0 __asm__("r0") = call;
  register uintptr_t r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}
static int on_file(int call, uintptr_t first, uintptr_t second, uintptr_t third) {
  const uintptr_t arguments[] = {first, second, third};
  return ask_host(call, (uintptr_t)arguments);
}

/* The empty program has these too, since they are the caller's. */
static uint8_t frame[FRAME_BYTES] __attribute__((aligned(4)));
#if FRAME_FORMAT >= 0
static uint8_t fitted[IMAGE_BYTES];
#endif
static struct {
  uint32_t ticks_of_a_million, fit_ticks, ticks, stack, label, is_known;
  float probabilities[CLASS_COUNT], embedding[EMBEDDING_SIZE];
} result;

#ifdef MODEL
#include HEADER
#define JOINED(a, b) a##b
#define NAMED(prefix, name) JOINED(prefix, name)
#endif

/* The timer counts down, and has 24 bits. */
static uint32_t ticks_since(uint32_t start) { return (start - SYSTICK[2]) & 0xFFFFFF; }

__attribute__((noinline)) static void run_model(void) {
  uint8_t *pixels = frame;
  uint32_t start = SYSTICK[2];
#if FRAME_FORMAT >= 0
  pixels = fitted;
#endif
#ifdef MODEL
  /* The format is hidden from the compiler, so that the function is linked even if it is unused. */
  volatile int format = FRAME_FORMAT;
  if (format >= 0) NAMED(MODEL, _fit)(frame, FRAME_WIDTH, FRAME_HEIGHT, format, pixels);
  result.fit_ticks = ticks_since(start), start = SYSTICK[2];
  result.label = (uint32_t)NAMED(MODEL, _classify)(pixels, result.probabilities);
  result.ticks = ticks_since(start);
  NAMED(MODEL, _embed)(0, result.embedding);
  __asm__ volatile("" : : "r"(NAMED(MODEL, _class_names)));
#if HAS_RULE
  result.is_known = (uint32_t)NAMED(MODEL, _is_known)(result.embedding);
#endif
#endif
  __asm__ volatile("" : : "r"(pixels), "r"(start));
}

static void run_frames(void) {
  SYSTICK[1] = 0xFFFFFF, SYSTICK[2] = 0, SYSTICK[0] = 5;
  while (!SYSTICK[2]) continue;
  /* With -icount, the timer goes by the instructions. This loop has a million. */
  uint32_t start = SYSTICK[2], turns = 500000;
  __asm__ volatile(".syntax unified\n1: subs %0, #1\n bne 1b" : "+l"(turns) : : "cc");
  result.ticks_of_a_million = ticks_since(start);

  const int frames = on_file(OPEN, (uintptr_t)"frames.bin", 1, 10);
  const int results = on_file(OPEN, (uintptr_t)"results.bin", 5, 11);
  while (on_file(READ, frames, (uintptr_t)frame, sizeof frame) == 0) {
    volatile uint32_t *top, *word;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (word = bss_end; word < top; word++) *word = UNUSED_STACK;
    run_model();
    if (*bss_end != UNUSED_STACK) ask_host(EXIT, FAILURE);
    for (word = bss_end; word < top && *word == UNUSED_STACK;) word++;
    result.stack = 4 * (top - word);
    on_file(WRITE, results, (uintptr_t)&result, sizeof result);
  }
}

void reset(void) {
#ifdef __ARM_FP
  *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* This switches the floating-point unit on. */
  __asm__ volatile("dsb\n isb" : : : "memory");
#endif
  const uint32_t *from = data_load;
  for (volatile uint32_t *to = data_start; to < data_end;) *to++ = *from++;
  for (volatile uint32_t *to = bss_start; to < bss_end;) *to++ = 0;
  run_frames();
  ask_host(EXIT, SUCCESS);
}

static void fault(void) { ask_host(EXIT, FAILURE); }

__attribute__((section(".vectors"), used))
static void *const vectors[] = {stack_top, reset, fault, fault, fault, fault, fault};
