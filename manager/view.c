#include "manager/view.h"

struct part {
    json_t *json, *trouble;
};

struct view {
    pthread_mutex_t lock;
    struct part controllers, pools;
};

struct view *view_create(void)
{
    struct view *view = NEW(struct view);
    pthread_mutex_init(&view->lock, NULL);
    view->pools.trouble = json_string("lund has yet to answer.");
    return view;
}

struct snapshot view_take(struct view *view)
{
    WITH_THREAD_LOCK(&view->lock);
    return (struct snapshot){
        json_incref(view->controllers.json) ?: json_array(),
        view->controllers.trouble ? NULL : json_incref(view->pools.json),
        json_incref(view->controllers.trouble ?: view->pools.trouble),
    };
}

void snapshot_drop(struct snapshot *snapshot)
{
    json_decref(snapshot->controllers);
    json_decref(snapshot->pools);
    json_decref(snapshot->trouble);
}

static void replace(struct view *view, struct part *part, json_t *json, const char *trouble)
{
    WITH_THREAD_LOCK(&view->lock);
    json_decref(part->json);
    json_decref(part->trouble);
    *part = (struct part){ json, json ? NULL : text_to_json(trouble) };
}

void view_set_controllers(struct view *view, json_t *controllers, const char *trouble)
{
    replace(view, &view->controllers, controllers, trouble);
}

void view_set_pools(struct view *view, json_t *pools, const char *trouble)
{
    replace(view, &view->pools, pools, trouble);
}

json_t *find_named(const json_t *items, const char *name)
{
    for_each_of(item, items)
        if (text_is(item, "name", name))
            return item;
    return NULL;
}
