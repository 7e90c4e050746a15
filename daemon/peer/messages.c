/* A message is its topic, a newline and its JSON, cut into as many packets as that takes. */
#include "peer/messages.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"

struct topic {
    struct link link;
    const char *name;
    pair_handler *handler;
    void *context;
};

/* Lives on the stack of the fiber that asked. */
struct question {
    struct link link;
    uint64_t id;
    struct fiber *fiber;
    json_t *answer;
};

struct request {
    struct messages *messages;
    uint64_t id, conversation;
    char *topic_name;
    json_t *body;
};

/* Takes the reference to `body`. */
static void send_message(struct messages *messages, enum packet_type type, uint64_t id,
                         const char *topic, json_t *body)
{
    AUTO_FREE char *json = json_dumps(body ?: json_null(), JSON_COMPACT | JSON_ENCODE_ANY);
    json_decref(body);
    assert(json);
    AUTO_FREE char *text = alloc_printf("%s\n%s", topic, json);

    for (size_t sent = 0, bytes = strlen(text); sent < bytes; sent += PACKET_MAX_PAYLOAD_BYTES) {
        bool is_last = bytes - sent <= PACKET_MAX_PAYLOAD_BYTES;
        struct packet packet = { .header = { .type = is_last ? type : PACKET_PART, .id = id },
                                 .payload = text + sent,
                                 .payload_bytes = MIN(bytes - sent, PACKET_MAX_PAYLOAD_BYTES),
                                 .fd = -1 };
        channel_send(messages->channel, &packet);
    }
}

void messages_handle(struct messages *messages, const char *name, pair_handler *handler,
                     void *context)
{
    struct topic *topic = NEW(struct topic);
    *topic = (struct topic){ .name = name, .handler = handler, .context = context };
    list_append(&messages->topics, &topic->link);
}

json_t *WAITS messages_ask(struct messages *messages, const char *topic, json_t *request)
{
    struct question question = { .id = ++messages->last_id, .fiber = fiber_self() };
    list_append(&messages->questions, &question.link);
    send_message(messages, PACKET_REQUEST, question.id, topic, request);
    fiber_park();
    return question.answer;
}

void messages_tell(struct messages *messages, const char *topic, json_t *request)
{
    send_message(messages, PACKET_REQUEST, 0, topic, request);
}

static void WAITS serve_request(void *argument)
{
    AUTO_FREE struct request *request = argument;
    struct messages *messages = request->messages;
    latch_wait(&messages->held);

    const struct topic *found = NULL;
    list_for_each(topic, &messages->topics, struct topic, link)
        if (strcmp(topic->name, request->topic_name) == 0)
            found = topic;
    json_t *answer = found ? found->handler(found->context, request->body) : NULL;

    if (request->id && request->conversation == messages->conversation && !messages->closed)
        send_message(messages, PACKET_ANSWER, request->id, "", answer);
    else
        json_decref(answer);
    json_decref(request->body);
    free(request->topic_name);
}

static void settle(struct messages *messages, struct question *question, json_t *answer)
{
    list_remove(&messages->questions, &question->link);
    question->answer = answer;
    fiber_wake(question->fiber);
}

static void deliver(struct messages *messages, const struct packet_header *header)
{
    const char *json = (char *)memchr(messages->text, '\n', messages->text_bytes) + 1;
    size_t json_start = json - messages->text;
    json_t *body =
        json_loadb(json, messages->text_bytes - json_start, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL)
            ?: json_null();

    if (header->type == PACKET_ANSWER) {
        list_for_each(question, &messages->questions, struct question, link)
            if (question->id == header->id)
                settle(messages, question, json_incref(body));
    } else if (!messages->closed) {
        struct request *request = NEW(struct request);
        *request = (struct request){
            .messages = messages,
            .id = header->id,
            .conversation = messages->conversation,
            .topic_name = alloc_printf("%.*s", (int)json_start - 1, messages->text),
            .body = json_incref(body),
        };
        latch_spawn(&messages->handling, serve_request, request);
    }
    json_decref(body);
}

static void forget_text(struct messages *messages)
{
    free(messages->text);
    messages->text = NULL;
    messages->text_bytes = 0;
}

void messages_receive(struct messages *messages, const struct packet *packet)
{
    messages->text = alloc_resize(messages->text, messages->text_bytes + packet->payload_bytes, 1);
    memcpy(messages->text + messages->text_bytes, packet->payload, packet->payload_bytes);
    messages->text_bytes += packet->payload_bytes;
    if (packet->header.type == PACKET_PART)
        return;
    deliver(messages, &packet->header);
    forget_text(messages);
}

void messages_end_conversation(struct messages *messages)
{
    messages->conversation++;
    forget_text(messages);
    list_for_each(question, &messages->questions, struct question, link)
        settle(messages, question, NULL);
}

static void forget_topics(struct messages *messages)
{
    for (struct topic *topic; (topic = list_pop(&messages->topics, struct topic, link));)
        free(topic);
}

void WAITS messages_close(struct messages *messages)
{
    if (messages->held.count) {
        messages->closed = true;
        forget_topics(messages);
        latch_lower(&messages->held);
    }
    /* Requests are still taken meanwhile: a handler here may be waiting for one of the peer's, and
     * that one for this controller. */
    latch_wait(&messages->handling);
    messages->closed = true;
    forget_topics(messages);
}
