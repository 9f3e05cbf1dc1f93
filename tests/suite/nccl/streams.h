/* What the fake NCCL needs of a driver. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_once_t lock_made = PTHREAD_ONCE_INIT;
static pthread_mutex_t big_lock;

static void make_lock(void) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&big_lock, &attributes);
}

static void unlock(int *failed) { *failed = pthread_mutex_unlock(&big_lock); }

/* Holds the one lock until the end of the block. */
#define LOCKED \
    __attribute__((cleanup(unlock))) int locked = pthread_once(&lock_made, make_lock) || pthread_mutex_lock(&big_lock)

/* Called under the lock until it returns true. The stream waits for that. */
typedef int (*Step)(void *argument);

static void enqueue(void *stream, Step step, void *argument);
static void *current_context(void);
