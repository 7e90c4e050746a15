#include "raid/parity.h"

#include <isa-l/erasure_code.h>
#include <isa-l/raid.h>

enum {
    MATRIX_BYTES = POOL_MAX_WIDTH * POOL_MAX_WIDTH,
    MAX_PARITY_COLUMNS = 3,
    TABLE_BYTES = 32, /* What ISA-L expands a coefficient to. */
};

void parity_encode(const struct geometry *geometry, uint8_t **columns, size_t length)
{
    int data = geometry->data_columns, parities = geometry->parity_columns;
    assert(parities && parities <= MAX_PARITY_COLUMNS);
    /* The same code, from routines that need no tables. */
    if (data > 1 && parities < MAX_PARITY_COLUMNS) {
        int refused = (parities == 1 ? xor_gen : pq_gen)(data + parities, length, (void **)columns);
        assert(!refused);
#ifdef __x86_64__
        __builtin_ia32_sfence(); /* Their stores go past the cache, in no order with later ones. */
#endif
        return;
    }
    uint8_t generator[MATRIX_BYTES], tables[MAX_PARITY_COLUMNS * POOL_MAX_WIDTH * TABLE_BYTES];
    gf_gen_rs_matrix(generator, data + parities, data);
    ec_init_tables(data, parities, &generator[data * data], tables);
    ec_encode_data(length, data, parities, tables, columns, columns + data);
}

void parity_prepare(struct parity_decoder *decoder, const struct geometry *geometry, unsigned fill,
                    const unsigned *sources, unsigned target)
{
    unsigned data = geometry->data_columns;
    uint8_t generator[MATRIX_BYTES], known[MATRIX_BYTES], inverse[MATRIX_BYTES];
    gf_gen_rs_matrix(generator, geometry_width(geometry), data);

    /* The cells past the fill are zeros, so their coefficients drop out. */
    for (unsigned i = 0; i < fill; i++)
        for (unsigned j = 0; j < fill; j++)
            known[i * fill + j] = generator[sources[i] * data + j];
    int singular = gf_invert_matrix(known, inverse, fill);
    assert(!singular);

    uint8_t weights[POOL_MAX_WIDTH] = { 0 };
    for (unsigned i = 0; i < fill; i++)
        for (unsigned j = 0; j < fill; j++)
            weights[i] ^= gf_mul(generator[target * data + j], inverse[j * fill + i]);
    static_assert(sizeof decoder->tables == POOL_MAX_WIDTH * TABLE_BYTES, "one for each source");
    ec_init_tables(fill, 1, weights, decoder->tables);
    decoder->fill = fill;
}

void parity_apply(struct parity_decoder *decoder, uint8_t **cells, uint8_t *result, size_t length)
{
    ec_encode_data(length, decoder->fill, 1, decoder->tables, cells, &result);
}

void parity_decode(const struct geometry *geometry, unsigned fill, const unsigned *sources,
                   uint8_t **cells, unsigned target, uint8_t *result, size_t length)
{
    struct parity_decoder decoder;
    parity_prepare(&decoder, geometry, fill, sources, target);
    parity_apply(&decoder, cells, result, length);
}
