#include "common/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static void *checked(void *memory)
{
    if (!memory) {
        fputs("out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *alloc_array(size_t count, size_t size)
{
    return checked(calloc(MAX(count, 1), size));
}

void *alloc_resize(void *array, size_t count, size_t size)
{
    return checked(reallocarray(array, MAX(count, 1), size));
}

void *alloc_blocks(size_t count)
{
    return checked(aligned_alloc(BLOCK_BYTES, MAX(count, 1) * BLOCK_BYTES));
}

char *alloc_printf(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return checked(length < 0 ? NULL : text);
}

void alloc_cleanup(void *pointer_to_pointer)
{
    free(*(void **)pointer_to_pointer);
}
