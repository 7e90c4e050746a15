/* For the little that threads share. */
#pragma once

#include <pthread.h>

#include "common/base.h"

/* Holds it to the end of the scope, in which a fiber must not wait. */
#define WITH_THREAD_LOCK(lock) CLEANUP(thread_unlock) pthread_mutex_t *held_lock = thread_lock(lock)

static inline pthread_mutex_t *thread_lock(pthread_mutex_t *lock)
{
    pthread_mutex_lock(lock);
    return lock;
}

static inline void thread_unlock(pthread_mutex_t **lock)
{
    pthread_mutex_unlock(*lock);
}
