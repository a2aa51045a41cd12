"""Wraps a few lines of PTX in a kernel, to test the emulator itself."""

import numpy as np

WORDS = 8  # For each thread, going in and coming out.

_KERNEL = """
.entry snippet(.param .u64 values, .param .u64 common) {{
  .reg .b32 a, b, c, d, e, f, g, h, thread, block, base, %r<8>;
  .reg .b64 own, global, %rd<4>;
  .reg .b16 %rs<2>;
  .reg .pred p, q;
  .shared .align 16 .b8 memory[1024];
  mov.u32 thread, %tid.x; mov.u32 block, %ctaid.x; mov.u32 base, memory;
  ld.param.u64 global, [common]; ld.param.u64 own, [values];
  mad.lo.u32 a, block, %ntid.x, thread; mad.wide.u32 own, a, 32, own;
  ld.global.v4.b32 {{a, b, c, d}}, [own]; ld.global.v4.b32 {{e, f, g, h}}, [own+16];
  {}
  st.global.v4.b32 [own], {{a, b, c, d}}; st.global.v4.b32 [own+16], {{e, f, g, h}};
}}
"""


def as_words(values):
    """Floating-point values become the bits of a float32."""
    values = np.asarray(values)
    return values.astype("f4").view("u4") if values.dtype.kind == "f" else values.astype("u4")


def run(emulator, lines, *inputs, common=(), blocks=1, threads=32, **launch):
    """The registers a to h of each thread, as [8, threads]. They start with the `inputs`.

    `base` is the address of 1024 bytes of shared memory, and `global` that of 256 common words.
    """
    values, words = np.zeros((blocks * threads, WORDS), "u4"), np.zeros(256, "u4")
    for register, given in zip(values.T, inputs, strict=False):
        register[:] = as_words(given)
    words[: len(common)] = common
    emulator.run(_KERNEL.format(lines), [values, words], blocks, threads, **launch)
    return values.T.copy()
