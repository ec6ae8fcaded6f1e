// The macros of codegen/ptx.py in plain OpenCL C. Items trade registers through `scratch`.
#define WAIT barrier(CLK_LOCAL_MEM_FENCE)
#define WARP (scratch + item / 32 * 32)
#define HALF(word, i) vload_half(i, (__local half *)&(word))
#define COPY_CHUNK(to, from, exists) *(to) = (exists) ? *(__global const uint4 *)(from) : (uint4)(0)
#define END_COPIES()
#define AWAIT_COPIES(pending)
#define LOAD_BLOCK(r, row, how) load_block(WARP, item % 32, r, row, sizeof(how) > 1)
#define MULTIPLY(c, a, b, type) multiply(WARP, item % 32, c, a, (b)[0], (b)[1])
#define SWAP_WITH_ITEM(x, bits) \
  scratch[item][0] = as_uint(x); WAIT; x = as_float(scratch[item ^ bits][0]); WAIT
#define POWER_OF_TWO(x) x = exp2(x)
#define ROUND_PAIR(pair, low, high, type) vstore_half2((float2)(low, high), 0, (half *)&(pair))

void load_block(__local uint (*warp)[6], int lane, uint *r, __local uint4 *row, int turned) {
  vstore4(*row, 0, warp[lane]);
  WAIT;
  for (int m = 0; m < 4; m++) {
    __local ushort *upper = (__local ushort *)warp[m * 8 + lane % 4 * 2];
    r[m] = turned ? upper[lane / 4] | (uint)upper[12 + lane / 4] << 16
                  : warp[m * 8 + lane / 4][lane % 4];
  }
  WAIT;
}

void multiply(__local uint (*warp)[6], int lane, float *c, uint *a, uint b0, uint b1) {
  vstore4(vload4(0, a), 0, warp[lane]);
  warp[lane][4] = b0, warp[lane][5] = b1;
  WAIT;
  for (int i = 0; i < 4; i++)
    for (int k = 0; k < 16; k++)
      c[i] += HALF(warp[lane / 4 * 4 + k / 2 % 4][k / 8 * 2 + i / 2], k % 2)
            * HALF(warp[(lane % 4 * 2 + i % 2) * 4 + k / 2 % 4][4 + k / 8], k % 2);
  WAIT;
}
