#include "common/settings_text.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/names.h"
#include "common/settings_file.h"

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

enum token { TOKEN_BLANK, TOKEN_STRING, TOKEN_NUMBER, TOKEN_NAME, TOKEN_MARK };

struct level {
    bool is_list;
    unsigned keys;
};

struct scanner {
    const char *at;
    FILE *out;
    char previous;        /* How the last token began, blanks aside, */
    long previous_offset; /* and where it is in `out`. */
    unsigned depth;
    struct level levels[SETTINGS_MAX_DEPTH + 1];
};

static bool is_one_of(char character, const char *set)
{
    return character && strchr(set, character);
}

static bool starts_with(const char *text, const char *start)
{
    return !strncmp(text, start, strlen(start));
}

/* These give the length of a token, or 0 if it never ends. */

static size_t string_length(const char *text)
{
    for (size_t i = 1; text[i] && text[i] != '\n'; i++) {
        if (text[i] == '"')
            return i + 1;
        i += text[i] == '\\' && text[i + 1];
    }
    return 0;
}

static size_t block_comment_length(const char *text)
{
    for (size_t i = 2; text[i]; i++)
        if (text[i] == '*' && text[i + 1] == '/')
            return i + 2;
    return 0;
}

static size_t next_token(const char *text, enum token *token)
{
    *token = TOKEN_BLANK;
    if (*text == '#' || starts_with(text, "//"))
        return strcspn(text, "\n");
    if (starts_with(text, "/*"))
        return block_comment_length(text);
    if (isspace((unsigned char)*text))
        return 1;

    size_t sign = *text == '+' || *text == '-';
    if (*text == '"') {
        *token = TOKEN_STRING;
        return string_length(text);
    }
    if (is_one_of(text[sign], DIGITS ".")) {
        *token = TOKEN_NUMBER;
        return sign + strspn(text + sign, DIGITS LETTERS "._");
    }
    *token = is_one_of(*text, LETTERS) ? TOKEN_NAME : TOKEN_MARK;
    return *token == TOKEN_NAME ? strspn(text, LETTERS DIGITS "-_") : 1;
}

static int check_mark(struct scanner *scanner, struct error *error)
{
    char mark = *scanner->at;
    if (mark == '@')
        return error_set(error, -EINVAL, "@include is not supported. Keep it all in one file.");
    if (mark == '{' && !scanner->previous)
        return error_set(error, -EINVAL,
                         "This looks like JSON. Write settings as key = \"value\";");
    if (mark == '\'')
        return error_set(error, -EINVAL, "Put text in double quotes, not in single ones.");
    if (!is_one_of(mark, "=:;,{}[]()"))
        return error_set(error, -EINVAL,
                         "The character \"%s\" does not belong here. Text goes in plain double "
                         "quotes.",
                         name_printable((char[]){ mark, '\0' }).text);

    if (is_one_of(mark, "{[(")) {
        if (++scanner->depth > SETTINGS_MAX_DEPTH)
            return error_set(error, -EINVAL, "Brackets may nest only %d deep.", SETTINGS_MAX_DEPTH);
        scanner->levels[scanner->depth] = (struct level){ .is_list = mark != '{' };
    } else if (is_one_of(mark, "}])") && scanner->depth) {
        scanner->depth--;
    } else if (is_one_of(mark, "=:") &&
               ++scanner->levels[scanner->depth].keys > SETTINGS_MAX_KEYS) {
        /* libconfig compares each key with all before it. */
        return error_set(error, -EINVAL, "A group may have only %d keys.", SETTINGS_MAX_KEYS);
    }
    return 0;
}

static bool is_boolean(const char *text, size_t length)
{
    return (length == 4 && !strncasecmp(text, "true", 4)) ||
           (length == 5 && !strncasecmp(text, "false", 5));
}

static int check_token(struct scanner *scanner, enum token token, size_t length,
                       struct error *error)
{
    if (!length)
        return error_set(error, -EINVAL,
                         token == TOKEN_STRING ? "A quote is not closed on this line."
                                               : "The comment that starts here is never closed.");
    if (token == TOKEN_MARK)
        return check_mark(scanner, error);

    bool in_list = scanner->levels[scanner->depth].is_list;
    bool wants_value = is_one_of(scanner->previous, in_list ? "[(," : "=:");
    if (token == TOKEN_NAME && wants_value && !is_boolean(scanner->at, length))
        return error_set(error, -EINVAL,
                         "%.*s is not a value. Write text in double quotes, and a switch as true "
                         "or false.",
                         (int)MIN(length, 40), scanner->at);

    /* libconfig would join it to the string before, or else leak it. */
    if ((token == TOKEN_STRING || token == TOKEN_NUMBER) && !wants_value)
        return error_set(error, -EINVAL,
                         in_list ? "A comma is missing between two values."
                                 : "A value needs a key and \"=\" before it.");
    return 0;
}

static void copy_token(struct scanner *scanner, enum token token, size_t length)
{
    const char *text = scanner->at;
    long offset = ftell(scanner->out);
    if (scanner->previous == ',' && is_one_of(*text, "])")) {
        fseek(scanner->out, scanner->previous_offset, SEEK_SET);
        fputc(' ', scanner->out);
        fseek(scanner->out, offset, SEEK_SET);
    }

    /* libconfig's own suffix for a long integer says nothing here. */
    if (token == TOKEN_NUMBER)
        fprintf(scanner->out, "\"%c%.*s\"", SETTINGS_NUMBER_MARK,
                (int)length - (text[length - 1] == 'L'), text);
    else
        fwrite(text, 1, length, scanner->out);

    scanner->at += length;
    if (token != TOKEN_BLANK) {
        scanner->previous = *text;
        scanner->previous_offset = offset;
    }
}

static int scan(struct scanner *scanner, struct error *error)
{
    while (*scanner->at) {
        enum token token;
        size_t length = next_token(scanner->at, &token);
        int err = check_token(scanner, token, length, error);
        if (err)
            return err;
        copy_token(scanner, token, length);
    }
    fputc('\n', scanner->out);
    return 0;
}

int settings_text_prepare(const char *text, size_t length, char **prepared, unsigned *line,
                          struct error *error)
{
    *line = 1;
    if (memchr(text, '\0', length))
        return error_set(error, -EINVAL,
                         "The file holds NUL bytes, as UTF-16 does. Save it as UTF-8 text.");
    if (strchr(text, '\r') && !strchr(text, '\n'))
        return error_set(error, -EINVAL,
                         "The lines end in CR alone. Save the file with LF or CRLF line ends.");

    size_t prepared_length;
    struct scanner scanner = {
        .at = text + (starts_with(text, "\xef\xbb\xbf") ? 3 : 0),
        .out = open_memstream(prepared, &prepared_length),
    };
    assert(scanner.out);
    int err = scan(&scanner, error);
    fclose(scanner.out);
    for (; text < scanner.at; text++)
        *line += *text == '\n';
    return err;
}
