/* Linked into another lund, with --wrap: its calendar is ahead by the seconds in the file "clock".
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

time_t real_time(time_t *result) __asm__("__real_time");
time_t shifted_time(time_t *result) __asm__("__wrap_time");

time_t shifted_time(time_t *result)
{
    time_t now = real_time(NULL);
    FILE *file = fopen("clock", "re");
    char shift[32];
    if (file && fgets(shift, sizeof shift, file))
        now += strtoll(shift, NULL, 10);
    if (file)
        fclose(file);
    if (result)
        *result = now;
    return now;
}
