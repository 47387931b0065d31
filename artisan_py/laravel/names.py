"""Laravel's names that do not exist here, each with what to do instead.

A section says where its names are written: in the body of a class (`class Observer`), as an attribute of one (`Job`),
as a keyword (`RateLimited()`), as a flag of a command (`queue:work`), and so on. Sections and names are separated by
spaces. A name is spelled as in Laravel, and stands for its snake_case too. One with a `?` may well be the application's
own word, and one with a `*` is a prefix. The camelCase of something that we have needs no entry.
"""

_QUEUE_AND_DELAY = 'Options go into the call, as in `.dispatch(queue="mail", delay=5)`.'
_ONE_CONNECTION = "There is one connection. To run a job in the caller, use `dispatch_sync`, or QUEUE_CONNECTION=sync."
_JOINS = "Take it out: a job joins the caller's transaction, so it starts only after the commit."
_AT_ONCE = "To queue a job whatever becomes of the caller's transaction, use `.dispatch(detached=True)`."
_AFTER_RESPONSE = "Use `dispatch`: a worker runs the job, so the response does not wait for it."
_CHAIN = "Use `Bus.chain([first, second]).dispatch()`."
_MIDDLEWARE = "Return the middleware from the job's `middleware()`."
_KEYS_IN_DATABASE = "Take it out: uniqueness is kept in the queue's database."
_NO_BROADCASTING = "There is no broadcasting. Send the message from a listener."
_NO_RETRY_AFTER = "A job is recovered as soon as its worker is dead. The wait before a retry is `backoff`."
_NO_MAINTENANCE = "There is no maintenance mode. `queue:pause` and `schedule:pause` hold work back."
_NO_ENVIRONMENTS = "There are no named environments. Set variables, or `env_file` in [tool.artisan]."
_FAKE_BLOCK = "Use `with {}.fake(only, except_=...) as fake:`."
_ASSERT_ON_FAKE = "Assertions are methods of the fake: `with {}.fake() as fake:`, then `fake.assert_...`."
_LOCK_BLOCK = "Use `with Cache.lock(name, seconds, wait=5):`."
_ALEMBIC = "`migrate` only makes the queue's own tables. Use Alembic for yours."
_LIFE_CYCLE = {
    "before": "JobProcessing",
    "after": "JobProcessed",
    "failing": "JobFailed",
    "exceptionOccurred": "JobExceptionOccurred",
    "starting": "WorkerStarting",
    "stopping": "WorkerStopping",
}

SCHEMES = {"mysql": "mysql+pymysql", "mariadb": "mariadb+pymysql", "sqlsrv": "mssql+pyodbc"}
"""For the values of DB_CONNECTION other than SQLite and Postgres, how DATABASE_URL starts."""

NAMES: dict[str, dict[str, str]] = {
    "class ShouldQueue": {
        "viaQueue": "Use `queue`, which may be a method.",
        "withDelay": "Use `delay`, which may be a method.",
        "viaConnection connection?": _ONE_CONNECTION,
        "afterCommit": _JOINS,
        "middlewares?": "Write `middleware`.",
        "timeoutAt": "Use `retry_until`.",
        "retryAfter?": _NO_RETRY_AFTER,
        "uniqueVia": _KEYS_IN_DATABASE,
        "debounceVia": "Take it out: debouncing is kept in the queue's database.",
        "shouldBeEncrypted": "Add `ShouldBeEncrypted` to its bases.",
        "chainQueue chainConnection chained?": _CHAIN,
        "displayName? tags?": "A job is listed under the name of its class. Put labels into `Context`.",
        "messageGroup? deduplicationId?": "Use `fair_by`, `WithoutOverlapping(key)` or `ShouldBeUnique`.",
    },
    "class Listener": {
        "afterCommit": "Add `ShouldHandleEventsAfterCommit` to its bases.",
        "shouldQueue viaQueue viaConnection withDelay retryUntil maxExceptions queue? tries? backoff? delay? "
        "middleware?": "Only a queued listener has options. Add `ShouldQueue` to its bases.",
        "shouldBeDiscovered": "To keep a class from discovery, start its name with an underscore.",
    },
    "class Observer": {
        "creating updating deleting saving saved retrieved restoring restored trashed replicating forceDeleting "
        "forceDeleted": "Observers have created, updated and deleted. For other moments, use SQLAlchemy's own events.",
    },
    "class Dispatchable": {
        "afterCommit": "Add `ShouldDispatchAfterCommit` to its bases.",
        "broadcastOn? broadcastAs? broadcastWith? broadcastWhen?": _NO_BROADCASTING,
    },
    "class WithoutOverlapping": {
        "getLockKey": "Override `lock_key(self, job)`.",
        "key? limit? releaseAfter? expiresAfter?": "Pass it to `super().__init__(...)`.",
        "prefix?": "Call `with_prefix(...)`.",
        "shareKey": "Call `shared()`.",
    },
    "class ThrottlesExceptions": {
        "getKey key?": "Call `by(key)` or `by_job()`.",
        "maxAttempts? decaySeconds? decayMinutes?": "Use `super().__init__(max_attempts, decay_seconds)`.",
        "getTimeUntilNextRetry retryAfterMinutes": "Call `backoff(seconds)`.",
    },
    "class RateLimited": {"getTimeUntilNextRetry releaseAfter?": "Call `release_after(seconds)`."},
    "class ServiceProvider": {
        "listen?": "Call `Event.listen(event, listener)` in `boot`.",
        "subscribe?": "Call `Event.subscribe(subscriber)` in `boot`.",
        "observers?": "Put observers into the package `observers`, where they are found.",
        "bindings? singletons?": "Call `self.app.bind` or `self.app.singleton` in `register`.",
        "shouldDiscoverEvents discoverEventsWithin": "Listeners are always discovered, in the package `listeners`.",
    },
    "Job FunctionJob JobId PendingChain PendingBatch": {
        "onQueue allOnQueue delay withoutDelay": _QUEUE_AND_DELAY,
        "onConnection allOnConnection": _ONE_CONNECTION,
        "afterCommit": _JOINS,
        "beforeCommit": _AT_ONCE,
        "afterResponse dispatchAfterResponse": _AFTER_RESPONSE,
    },
    "Job FunctionJob JobId": {
        "chain withChain": _CHAIN,
        "through": _MIDDLEWARE,
        "dispatchNow": "Use `dispatch_sync`.",
    },
    "Job": {
        "batching": "Use `self.batch()`, which is None outside a batch.",
        "withoutRelations": "Take it out: a model is stored as its key, and `with_relations` says what to load.",
        "withFakeQueueInteractions": "Use `with artisan_py.testing.fake_queue_interactions(job) as run:`.",
    },
    "PendingChain": {
        "then finally finally_": "Make that job the last link, or put the chain into `Bus.batch`.",
        "prepend append": "Pass all links to `Bus.chain`. A running link has `prepend_to_chain` and `append_to_chain`.",
    },
    "Batch": {
        "totalJobs pendingJobs processedJobs failedJobs hasFailures createdAt cancelledAt finishedAt": (
            "Write it in snake_case, and without parentheses."
        ),
        "canceled": "Write `cancelled`.",
        "failedJobIds": "`failed_jobs` counts them, and `artisan-py queue:retry-batch` retries them.",
        "toArray jsonSerialize": "Use `dataclasses.asdict(batch)`.",
        "delete": "`artisan-py queue:prune-batches` deletes batches.",
    },
    "PendingBatch": {
        "finally": "Use `finally_`.",
        "withOption": "Give the value to the jobs and callbacks that need it, or put it into `Context`.",
        "hasJobs": "Use `assert_batched([...])`, or look at `jobs`.",
        "add": "Pass all jobs to `Bus.batch`, or `add` them after dispatch.",
    },
    "Dispatchable": {"broadcast": _NO_BROADCASTING},
    "dispatch": {
        "afterCommit": _JOINS,
        "connection onConnection": _ONE_CONNECTION,
        "onQueue": _QUEUE_AND_DELAY,
    },
    "QueueManager": {
        **{name: f"Use `Event.listen({event}, listener)`." for name, event in _LIFE_CYCLE.items()},
        "pushOn": "Use `Queue.push(job, queue)`.",
        "laterOn": "Use `Queue.later(delay, job, queue)`.",
        "connection": _ONE_CONNECTION,
        "pauseAll": 'Use `Queue.pause("*")`.',
        "resumeAll": 'Use `Queue.resume("*")`.',
        "pauseFor": "Use `Queue.pause`, and later `Queue.resume`.",
        "route forward": "Set `queue` on the job's class, or on a base class.",
        "pendingSize delayedSize reservedSize": "`Queue.size` counts them all, and `queue:monitor --json` each state.",
        "createPayloadUsing": "`Context` carries values from a dispatch to its job.",
        "fakeExcept fakeFor fakeExceptFor": _FAKE_BLOCK.format("Queue"),
        "assert* pushed": _ASSERT_ON_FAKE.format("Queue"),
    },
    "Bus": {
        "dispatch dispatchToQueue": "Use `job.dispatch()`.",
        "dispatchSync dispatchNow": "Use `job.dispatch_sync()`.",
        "dispatchAfterResponse": _AFTER_RESPONSE,
        "chainedBatch": "Among the links of `assert_chained`, a list of jobs or a check stands for a batch.",
        "pipeThrough": "Use `Queue.middleware(...)`.",
        "assert* dispatched batched": _ASSERT_ON_FAKE.format("Bus"),
    },
    "Dispatcher": {
        "push flush forgetPushed": "Use `with Event.defer():` to hold events back.",
        "getListeners": "Use `Event.listeners_for(event)`.",
        "fakeExcept fakeFor fakeExceptFor": _FAKE_BLOCK.format("Event"),
        "assert* dispatched": _ASSERT_ON_FAKE.format("Event"),
    },
    "Cache": {
        "forever": "Use `Cache.put(key, value)`, without a `ttl`.",
        "rememberForever sear": "Use `Cache.remember(key, None, compute)`.",
        "missing": "Use `not Cache.has(key)`.",
        "set putMany touch": "Use `Cache.put(key, value, ttl)`.",
        "many": "Use `Cache.get` for each key.",
        "delete": "Use `Cache.forget(key)`.",
        "clear": "Use `Cache.flush()`.",
        "restoreLock": "Use `Cache.release_lock(name, owner)`.",
        "withoutOverlapping": _LOCK_BLOCK,
        "driver tags": "There is one store, which CACHE_STORE chooses, and it has no tags.",
    },
    "Lock": {
        "get": "Use `acquire()`, or `with Cache.lock(name, seconds):`.",
        "block": _LOCK_BLOCK,
        "forceRelease": "Use `Cache.release_lock(name, owner)`, or `Cache.flush_locks()` for all locks.",
        "refresh": "A lock cannot be extended. Give it enough seconds.",
    },
    "RateLimiter": {
        "for for_": "Use `RateLimiter.define(name, limiter)`.",
        "hit increment tooManyAttempts availableIn remaining retriesLeft attempts": (
            "`RateLimiter.attempt(name, subject)` checks and counts in one step: it gives 0, or the seconds to wait."
        ),
    },
    "Limit": {"perMinutes": "Use `Limit.per_minute(allow, minutes)`."},
    "Throttle": {"allow every block then": "Use `with RateLimiter.throttle(key, allow=10, every=60, wait=5):`."},
    "Sessions": {
        "beginTransaction commit rollBack rollback": "Use `with DB.transaction() as session:`.",
        "table select insert update delete statement": "Use SQLAlchemy on the session of `with DB.transaction()`.",
    },
    "Context": {
        "addIf addHiddenIf missing missingHidden": "Ask `Context.has` or `Context.has_hidden`.",
        "push pushHidden pop popHidden increment decrement": "Use `Context.get`, and `add` the new value.",
        "pull pullHidden": "Use `Context.get`, and then `Context.forget`.",
        "only onlyHidden except_": "Pick from `Context.all()` or `Context.all_hidden()`.",
        "flush": "Use `with Context.scope():`, which undoes what is added in it.",
    },
    "Container": {
        "bindIf singletonIf scopedIf": "Ask `bound(abstract)` first.",
        "makeWith get resolve": "Use `make(abstract, **arguments)`.",
        "has": "Use `bound(abstract)`.",
        "when extend": "Bind a factory that builds the object as you need it.",
    },
    "WithoutOverlapping": {"getLockKey": "Use `lock_key(job)`.", "expiresAfter": "Use `expire_after(seconds)`."},
    "ThrottlesExceptions()": {"decayMinutes": "Use `decay_seconds`, which is in seconds."},
    "RateLimited()": {"limiterName": "Write `name`."},
    "FailOnException()": {"callback exceptions": "Write `match`."},
    "Limit.per_second() Limit.per_minute() Limit.per_hour() Limit.per_day()": {"maxAttempts": "Write `allow`."},
    "Schedule": {
        "exec": "Use `Schedule.call` with a function that starts the program.",
        "SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY": 'Name the day, as in `.days("monday")`.',
        "group daily hourly every* timezone onOneServer": "There are no groups. Give each task its own timing.",
    },
    "Task": {
        "runInBackground": "Take it out: every task runs in a worker.",
        "onQueue": 'Pass the queue with the task, as in `Schedule.job(job, "mail")`.',
        "environments": "Use `when(condition)`.",
        "evenInMaintenanceMode": _NO_MAINTENANCE,
        "before after then onSuccessWithOutput onFailureWithOutput": "Use `on_success(job)` and `on_failure(job)`.",
        "sendOutputTo appendOutputTo emailOutputTo emailOutputOnFailure storeOutput": (
            "A command's output is kept with its run."
        ),
        "pingBefore thenPing pingOnSuccess pingOnFailure": "Ping from a job in `on_success` or `on_failure`.",
    },
    "QueueFake": {
        "listenersPushed": "Use `pushed(listener)`.",
        "serializeAndRestore": "Take it out: a fake always checks the payload.",
        "except_": _FAKE_BLOCK.format("Queue"),
    },
    "BusFake": {
        "assertDispatchedSyncTimes": "Use `assert_dispatched_sync(job, times)`.",
        "assertNotDispatchedSync": "Use `assert_dispatched_sync(job, 0)`.",
        "assertDispatchedAfterResponse assertNotDispatchedAfterResponse": _AFTER_RESPONSE,
        "assertNothingPlaced": "Use `assert_nothing_dispatched`, which covers chains and batches.",
        "except_": _FAKE_BLOCK.format("Bus"),
    },
    "EventFake": {"except_": _FAKE_BLOCK.format("Event")},
    "event": {
        "eloquent.*": "Models' events go to an `Observer`, which `artisan-py make:observer` creates.",
        "Illuminate\\*": "Listen to the event's class, such as `artisan_py.JobFailed`.",
    },
    "import": {
        "SerializesModels InteractsWithQueue Batchable WithoutRelations": "Take it out: every job does this.",
        "Queueable": "A job is a subclass of `Job`, and a queued listener is a class that inherits `ShouldQueue`.",
        "ShouldQueueAfterCommit": "Use `ShouldQueue`: a job joins the caller's transaction.",
        "ShouldBroadcast ShouldBroadcastNow InteractsWithSockets Channel PrivateChannel": _NO_BROADCASTING,
        "SkipIfBatchCancelled": "Take it out: the members of a cancelled batch never start.",
        "RateLimitedWithRedis ThrottlesExceptionsWithRedis": "Leave out `WithRedis`, and set CACHE_STORE=redis.",
        "Release": "Call `job.release(delay)` in a middleware of your own.",
        "DebounceFor": "Set `debounce_for`, and perhaps `debounce_max_wait`, on the job's class.",
        "Redis": "Use `RateLimiter.throttle` for a throttle, and `WithoutOverlapping(key, limit=3)` for a funnel.",
        "EventServiceProvider AppServiceProvider": "Use `ServiceProvider`.",
        "Command": "A command is a function, which `artisan-py make:command` creates.",
        "Model": "Models are SQLAlchemy's.",
        "Log": "Use Python's `logging`.",
        "dispatch dispatch_sync event": "Call `.dispatch()` or `.dispatch_sync()` on the job or the event.",
        "ModelNotFoundException": "Use `ModelNotFoundError`.",
        "LockTimeoutException": "Use `LockTimeoutError`.",
        "ManuallyFailedException": "Use `ManuallyFailedError`.",
        "TimeoutExceededException": "Use `JobTimeoutError`.",
        "MaxAttemptsExceededException": "A job fails with its own error, `JobExpiredError` or `JobCrashedError`.",
    },
    "variable": {
        "QUEUE_DRIVER": "Use QUEUE_CONNECTION.",
        "CACHE_DRIVER": "Use CACHE_STORE.",
        "DB_QUEUE_CONNECTION": "Use QUEUE_DATABASE_URL.",
        "DB_QUEUE_TABLE DB_CACHE_TABLE": "Use QUEUE_TABLE_PREFIX.",
        "DB_QUEUE": "Set `queue` on the jobs, and give the worker `--queue`.",
        "DB_QUEUE_RETRY_AFTER": _NO_RETRY_AFTER,
    },
    "command": {
        "queue:table queue:failed-table queue:batches-table cache:table make:queue-table make:queue-failed-table "
        "make:queue-batches-table make:cache-table migrate:install": "`artisan-py migrate` makes all of the tables.",
        "event:cache event:clear optimize optimize:clear config:cache config:clear": (
            "Nothing is cached: each process reads the settings and finds the listeners as it starts."
        ),
        "event:generate": "Use `artisan-py make:event` and `artisan-py make:listener`.",
        "horizon horizon:work": "Use `artisan-py queue:work --processes=4`, and watch it with `queue:dashboard`.",
        "horizon:terminate": "Use `artisan-py queue:restart`.",
        "horizon:pause": "Use `artisan-py queue:pause --all`.",
        "horizon:continue queue:continue": "Use `artisan-py queue:resume`.",
        "horizon:status": "Use `artisan-py queue:health`.",
        "horizon:*": "`artisan-py queue:dashboard` takes its place, and needs no set-up.",
        "make:model": "Models are SQLAlchemy's. Write them in the package `models`.",
        "make:migration migrate:rollback migrate:fresh migrate:refresh migrate:reset": _ALEMBIC,
        "make:middleware": "For a job's middleware, use `artisan-py make:job-middleware`.",
        "make:mail make:notification": "Send messages from a job or a listener, which `artisan-py make:job` starts.",
        "db:seed make:seeder": "Write a command of your own, with `artisan-py make:command`.",
        "schedule:clear-cache": "The scheduler holds no locks, so none can be stuck.",
        "schedule:interrupt": "Send the scheduler SIGTERM, or use `artisan-py schedule:pause`.",
        "down up": _NO_MAINTENANCE,
        "serve route:list make:controller": "That is your web framework's business.",
        "test make:test": "Use pytest, with the fixture `artisan_queue`.",
        "artisan": "Leave out the word: `artisan-py queue:work`.",
    },
    "flag": {"--env": _NO_ENVIRONMENTS, "--ansi": "Take it out: colour is on at a terminal, and only there."},
    "queue:work queue:listen": {
        "--daemon": "Take it out: a worker runs until it is stopped.",
        "--delay": "Use `--backoff`.",
        "--force": _NO_MAINTENANCE,
        "--stop-when-empty-for": "Use `queue:work` with `--stop-when-empty` or `--max-time`.",
    },
    "make:job": {
        "--sync": "Take it out: `dispatch_sync` runs any job in the caller.",
        "--batched": "Take it out: any job can be in a batch.",
    },
    "make:job make:listener make:job-middleware make:command": {
        "--test --pest --phpunit": "No test is generated. Write one with the fixture `artisan_queue`.",
    },
    "migrate": {"--seed --seeder --step --path --pretend --database": _ALEMBIC},
    "schedule:list": {"--timezone": "Take it out: each task is shown in its own zone."},
    "cache:clear": {"--tags": "The cache has no tags. `cache:forget` removes one key."},
}
