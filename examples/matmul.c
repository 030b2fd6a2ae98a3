/* c = a b, for row-major a[M][K] and b[K][N]. Every name in capitals is a macro. */
#include <string.h>

/* Adds one register tile of MR rows and NR columns, over KC terms. */
static inline void tile(const float *a, const float *b, int b_stride, float *c) {
    float sums[MR][NR];
    for (int i = 0; i < MR; i++)
        for (int j = 0; j < NR; j++) sums[i][j] = c[i * N + j];
    for (int k = 0; k < KC; k++)
        for (int i = 0; i < MR; i++)
            for (int j = 0; j < NR; j++) sums[i][j] += a[i * K + k] * b[k * b_stride + j];
    for (int i = 0; i < MR; i++)
        for (int j = 0; j < NR; j++) c[i * N + j] = sums[i][j];
}

void matmul(const float *a, const float *b, float *c) {
    float panel[KC][NR]; /* with PACK, a copy of the part of b that MC rows share */
    memset(c, 0, sizeof(float) * M * N);
    for (int k0 = 0; k0 < K; k0 += KC)
        for (int i0 = 0; i0 < M; i0 += MC)
            for (int j = 0; j < N; j += NR) {
                const float *part = b + k0 * N + j;
                if (PACK)
                    for (int k = 0; k < KC; k++) memcpy(panel[k], part + k * N, sizeof panel[k]);
                for (int i = i0; i < i0 + MC; i += MR)
                    tile(a + i * K + k0, PACK ? panel[0] : part, PACK ? NR : N, c + i * N + j);
            }
}
