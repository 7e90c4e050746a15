#include "manager/alerts/saver.h"

#include "manager/state.h"

enum { RETRY_SECONDS = 30 };

static const char *const names[SAVED_FILES] = { "outbox.json", "alarms.json" };

struct saver {
    const struct manager *manager;
    pthread_mutex_t writing, lock;
    pthread_cond_t put;
    json_t *unsaved[SAVED_FILES];
};

json_t *saver_load(const struct saver *saver, enum saved_file file)
{
    return state_load_json(saver->manager, names[file]);
}

void saver_put(struct saver *saver, enum saved_file file, const json_t *json)
{
    WITH_THREAD_LOCK(&saver->lock);
    json_decref(saver->unsaved[file]);
    saver->unsaved[file] = json_deep_copy(json);
    pthread_cond_signal(&saver->put);
}

static void take_all(struct saver *saver, json_t *taken[SAVED_FILES])
{
    WITH_THREAD_LOCK(&saver->lock);
    memcpy(taken, saver->unsaved, sizeof saver->unsaved);
    memset(saver->unsaved, 0, sizeof saver->unsaved);
}

static void put_back(struct saver *saver, enum saved_file file, json_t *json)
{
    WITH_THREAD_LOCK(&saver->lock);
    if (!saver->unsaved[file])
        saver->unsaved[file] = json_incref(json);
    pthread_cond_signal(&saver->put);
}

bool saver_flush(struct saver *saver)
{
    WITH_THREAD_LOCK(&saver->writing);
    json_t *taken[SAVED_FILES];
    take_all(saver, taken);
    bool is_saved = true;
    for (enum saved_file file = 0; file < SAVED_FILES; file++) {
        if (taken[file])
            is_saved = is_saved && state_save_json(saver->manager, names[file], taken[file]);
        if (!is_saved)
            put_back(saver, file, taken[file]);
        json_decref(taken[file]);
    }
    return is_saved;
}

static void await_work(struct saver *saver)
{
    WITH_THREAD_LOCK(&saver->lock);
    while (!saver->unsaved[SAVED_OUTBOX] && !saver->unsaved[SAVED_ALARMS])
        pthread_cond_wait(&saver->put, &saver->lock);
}

static void *run_saver(void *saver)
{
    for (;;) {
        await_work(saver);
        if (!saver_flush(saver))
            manager_sleep(RETRY_SECONDS);
    }
    return NULL;
}

struct saver *saver_start(const struct manager *manager)
{
    struct saver *saver = NEW(struct saver);
    *saver = (struct saver){ manager, PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER,
                             PTHREAD_COND_INITIALIZER };
    manager_spawn(run_saver, saver);
    return saver;
}
