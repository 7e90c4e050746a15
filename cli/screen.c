#include "cli/screen.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#define CURSOR_HOME "\033[H"
#define ERASE_LINE "\033[2K"
#define ERASE_BELOW "\033[J"

static bool is_terminal;
/* A signal handler reads these. */
static volatile sig_atomic_t has_keyboard;
static struct termios original_modes;

/* A job in the background would be stopped for touching the keyboard. */
static bool is_in_foreground(void)
{
    return tcgetpgrp(STDIN_FILENO) == getpgrp();
}

/* Keys come one at a time, unechoed. A shell undoes that when it suspends the program. */
static bool take_keyboard(void)
{
    if (!is_terminal || !is_in_foreground() ||
        (!has_keyboard && tcgetattr(STDIN_FILENO, &original_modes)))
        return false;
    has_keyboard = true;
    struct termios modes = original_modes;
    modes.c_lflag &= ~(ICANON | ECHO);
    modes.c_cc[VMIN] = 1;
    return !tcsetattr(STDIN_FILENO, TCSANOW, &modes);
}

static void end_by_signal(int number)
{
    screen_close();
    signal(number, SIG_DFL);
    raise(number);
}

static void interrupt_wait(int number)
{
}

void screen_open(void)
{
    is_terminal = isatty(STDOUT_FILENO) && strcmp(getenv("TERM") ?: "", "dumb") != 0;
    if (!is_terminal)
        return;
    /* A frame is written at once, so that it does not flicker. */
    static char buffer[64 * KIB];
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);

    static const int fatal[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM };
    for (size_t i = 0; i < ARRAY_COUNT(fatal); i++)
        if (signal(fatal[i], end_by_signal) == SIG_IGN)
            signal(fatal[i], SIG_IGN);

    /* These come only within screen_wait, where they cannot cut short a request to lund. */
    sigset_t disturbances;
    sigemptyset(&disturbances);
    sigaddset(&disturbances, SIGWINCH);
    sigaddset(&disturbances, SIGCONT);
    sigprocmask(SIG_BLOCK, &disturbances, NULL);
    signal(SIGWINCH, interrupt_wait);
    signal(SIGCONT, interrupt_wait);
    take_keyboard();
}

void screen_close(void)
{
    if (has_keyboard && is_in_foreground())
        tcsetattr(STDIN_FILENO, TCSANOW, &original_modes);
}

struct screen_size screen_size(void)
{
    if (!is_terminal)
        return (struct screen_size){ SIZE_MAX, SIZE_MAX };
    /* The last row is the cursor's. */
    struct winsize size = { 0 }; /* A serial line has none. */
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    return (struct screen_size){ size.ws_col ?: 80, MAX(size.ws_row ?: 24, 2) - 1 };
}

void screen_show(const char *text)
{
    if (!is_terminal) {
        puts(text);
        return;
    }

    struct screen_size size = screen_size();
    fputs(CURSOR_HOME, stdout);
    for (size_t row = 0; *text && row < size.rows; row++, text = strchr(text, '\n') + 1) {
        /* No character is wider than its bytes are many. */
        size_t length = MIN(strcspn(text, "\n"), size.columns);
        while (length && continues_character(text[length]))
            length--;
        printf(ERASE_LINE "%.*s\n", (int)length, text);
    }
    fputs(ERASE_BELOW, stdout);
}

uint64_t screen_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

enum screen_event screen_wait(uint64_t deadline_ns)
{
    struct pollfd keyboard = { take_keyboard() ? STDIN_FILENO : -1, POLLIN };
    sigset_t none;
    sigemptyset(&none);
    for (uint64_t now_ns; (now_ns = screen_now_ns()) < deadline_ns;) {
        uint64_t left_ns = deadline_ns - now_ns;
        int ready = ppoll(&keyboard, 1,
                          &(struct timespec){ left_ns / SECOND_NS, left_ns % SECOND_NS }, &none);
        if (ready < 0)
            return SCREEN_DISTURBED;
        char key;
        if (ready && (read(keyboard.fd, &key, 1) != 1 || key == 'q' || key == 'Q'))
            return SCREEN_QUIT;
    }
    return SCREEN_TIME_IS_UP;
}
