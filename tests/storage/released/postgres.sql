SELECT pg_catalog.set_config('search_path', '', false);
CREATE TABLE public.artisan_migrations (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.cache (
    key text NOT NULL,
    value text NOT NULL,
    expires_at double precision
);
CREATE TABLE public.cache_locks (
    key text NOT NULL,
    owner text NOT NULL,
    expires_at double precision NOT NULL
);
CREATE TABLE public.failed_jobs (
    id bigint NOT NULL,
    failed_at double precision NOT NULL,
    exception text NOT NULL,
    message text NOT NULL,
    queue text NOT NULL,
    name text NOT NULL,
    payload text NOT NULL,
    options text,
    context text,
    guards text,
    batch_id text,
    chain_id text,
    created_at double precision NOT NULL,
    retry_until double precision,
    attempts integer DEFAULT 0 NOT NULL,
    traceback text NOT NULL
);
CREATE TABLE public.job_batches (
    id text NOT NULL,
    name text NOT NULL,
    total_jobs integer DEFAULT 0 NOT NULL,
    pending_jobs integer DEFAULT 0 NOT NULL,
    failed_jobs integer DEFAULT 0 NOT NULL,
    options text NOT NULL,
    created_at double precision NOT NULL,
    cancelled_at double precision,
    finished_at double precision
);
CREATE TABLE public.job_keys (
    job_id bigint NOT NULL,
    key bigint NOT NULL,
    label text NOT NULL,
    queue text NOT NULL,
    due_at double precision NOT NULL,
    waits boolean NOT NULL,
    held smallint DEFAULT 0 NOT NULL,
    expires_at double precision
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='20000');
CREATE TABLE public.job_links (
    chain_id text NOT NULL,
    "position" bigint NOT NULL,
    job text NOT NULL
);
CREATE TABLE public.job_statuses (
    job_id bigint NOT NULL,
    progress text,
    name text,
    queue text,
    result text,
    expires_at double precision
);
CREATE TABLE public.jobs (
    id bigint NOT NULL,
    state smallint DEFAULT 1 NOT NULL,
    available_at double precision NOT NULL,
    worker_id bigint,
    started_at double precision,
    exceptions integer DEFAULT 0 NOT NULL,
    crashes integer DEFAULT 0 NOT NULL,
    verdict text,
    waiting_for text,
    unique_key bigint,
    unique_until double precision,
    unique_owner boolean,
    last_error text,
    last_traceback text,
    queue text NOT NULL,
    name text NOT NULL,
    payload text NOT NULL,
    options text,
    context text,
    guards text,
    batch_id text,
    chain_id text,
    created_at double precision NOT NULL,
    retry_until double precision,
    attempts integer DEFAULT 0 NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='20000');
CREATE SEQUENCE public.jobs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.jobs_id_seq OWNED BY public.jobs.id;
CREATE TABLE public.notes (
    id integer NOT NULL,
    title character varying NOT NULL
);
CREATE SEQUENCE public.notes_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.notes_id_seq OWNED BY public.notes.id;
CREATE TABLE public.queue_metrics (
    minute bigint NOT NULL,
    queue text NOT NULL,
    outcome text NOT NULL,
    runs bigint NOT NULL,
    wait_seconds double precision NOT NULL,
    run_seconds double precision NOT NULL
);
CREATE TABLE public.queue_pauses (
    queue text NOT NULL,
    paused_at double precision NOT NULL
);
CREATE TABLE public.queue_workers (
    id bigint NOT NULL,
    name text NOT NULL,
    host text NOT NULL,
    pid integer NOT NULL,
    queues text NOT NULL,
    concurrency integer NOT NULL,
    lease double precision NOT NULL,
    started_at double precision NOT NULL,
    heartbeat_at double precision NOT NULL,
    consuming boolean NOT NULL,
    stopping boolean NOT NULL
);
CREATE TABLE public.rate_limits (
    key text NOT NULL,
    hits bigint NOT NULL,
    expires_at double precision NOT NULL
);
CREATE TABLE public.scheduled_tasks (
    task text NOT NULL,
    last_tick double precision NOT NULL,
    last_job_id bigint
);
ALTER TABLE ONLY public.jobs ALTER COLUMN id SET DEFAULT nextval('public.jobs_id_seq'::regclass);
ALTER TABLE ONLY public.notes ALTER COLUMN id SET DEFAULT nextval('public.notes_id_seq'::regclass);
INSERT INTO public.artisan_migrations VALUES ('0001');
INSERT INTO public.cache VALUES ('values', '[{"$":"object","class":"artisan_py.database.records:Caught","fields":{"job_id":7,"name":"Import","exception":"ValueError","message":"stored"}},{"$":"object","class":"artisan_py.queue.status:Progress","fields":{"done":1,"total":2,"message":"half"}},{"$":"object","class":"artisan_py.queue.overlapping:WithoutOverlapping","fields":{"key":"printer","release_after":{"$":"unset"},"expires_after":{"$":"unset"},"limit":1,"_prefix":"","_shared":false,"_drops":false,"_release_after":null,"_expires_after":null}}]', 1798766789.15896);
INSERT INTO public.cache VALUES ('count', '41', NULL);
INSERT INTO public.cache_locks VALUES ('report', '8b950b99d02c4afc9bbbd4ec2583c5cf', 1798766789.16247);
INSERT INTO public.failed_jobs VALUES (10, 1798763189.06912, 'ValueError', 'not yet', 'old', 'app.jobs.work:FailsOnce', '{"what":"retried","queue":"old"}', '{"keep_result":2592000.0}', NULL, '[[[-8365412100585086003, "FailsOnce:retried", 1, 5.0, 60.0, false]], [3573050663064228790, false, null]]', NULL, NULL, 1798763188.99258, NULL, 1, '');
INSERT INTO public.failed_jobs VALUES (14, 1798763189.08213, 'ValueError', 'early', 'old', 'app.jobs.work:Fails', '{"what":"early","queue":"old"}', '{"keep_result":2592000.0}', NULL, NULL, NULL, '7b2c334c-f51d-4a70-87d1-ed4cb2daf86a', 1798763189.00137, NULL, 1, '');
INSERT INTO public.failed_jobs VALUES (15, 1798763189.09073, 'ValueError', 'not yet', 'old', 'app.jobs.work:Callback', '{"what":"failed then","queue":"old"}', '{"keep_result": 2592000.0, "occasion": ["7a797f89-b668-46f9-bb4f-a45beb41f9e2", null]}', NULL, '[[[-3856201808458697514, "Callback:failed then", 1, 5.0, 60.0, false]], [9112989248530932482, false, null]]', NULL, NULL, 1798763189.00611, NULL, 1, '');
INSERT INTO public.job_batches VALUES ('7a797f89-b668-46f9-bb4f-a45beb41f9e2', 'Empty', 0, 0, 0, '{"allow_failures": false, "queue": null, "callbacks": {"catch": []}, "halted": false, "stragglers": null}', 1798763189.00278, NULL, 1798763189.00754);
INSERT INTO public.job_batches VALUES ('bb141131-7b87-4d86-8041-3270d21430f7', 'Stopped', 2, 2, 0, '{"allow_failures": false, "queue": null, "callbacks": {"then": [], "catch": [], "finally": [["default", "app.jobs.work:Callback", "{\"what\":\"after the stop\",\"queue\":\"default\"}", "{\"keep_result\":2592000.0}", null, "[[[-3930261794259304725, \"Callback:after the stop\", 1, 5.0, 60.0, false]], [6801966597618016609, false, null]]", 0.0, null, null, null]]}, "halted": true, "stragglers": null}', 1798763189.01808, 1798763189.02422, NULL);
INSERT INTO public.job_batches VALUES ('1c4ac2e3-e658-47bb-a62a-d379c80c3031', 'Import', 3, 2, 0, '{"allow_failures": false, "queue": null, "callbacks": {"then": [["default", "app.jobs.work:Callback", "{\"what\":\"then\",\"queue\":\"default\"}", "{\"keep_result\":2592000.0}", null, "[[[8649741934452603409, \"Callback:then\", 1, 5.0, 60.0, false]], [3388564646419501525, false, null]]", 0.0, null, null, null]], "catch": [["default", "app.jobs.work:Callback", "{\"what\":\"no\",\"queue\":\"default\"}", "{\"keep_result\":2592000.0}", null, "[[[-7190471521719361044, \"Callback:no\", 1, 5.0, 60.0, false]], [-499575070094946358, false, null]]", 0.0, null, null, null]], "finally": [["default", "app.jobs.work:Callback", "{\"what\":\"finally\",\"queue\":\"default\"}", "{\"keep_result\":2592000.0}", null, "[[[6064646266748386539, \"Callback:finally\", 1, 5.0, 60.0, false]], [961851891541098709, false, null]]", 0.0, null, null, null]]}, "halted": false, "stragglers": null}', 1798763189.01147, NULL, NULL);
INSERT INTO public.job_keys VALUES (4, -8725832179249733947, 'printer', 'stalls', 1798763188.98362, true, 0, NULL);
INSERT INTO public.job_keys VALUES (20, 6237591293636193535, 'Callback:queued catch', 'default', 1798763189.0837, false, 0, NULL);
INSERT INTO public.job_keys VALUES (3, -8725832179249733947, 'printer', 'stalls', 1798763188.97692, true, 1, NULL);
INSERT INTO public.job_links VALUES ('47554a76-bd1b-44b1-bd1e-6dce71ae914f', 1, '["default", "app.jobs.work:Guarded", "{\"what\":\"link 3\",\"queue\":\"default\"}", "{\"keep_result\":2592000.0}", null, "[[[-793881338020265509, \"Guarded:link 3\", 1, 5.0, 60.0, false]], [-5126040064699289522, false, null]]", 0.0, null, null, "47554a76-bd1b-44b1-bd1e-6dce71ae914f"]');
INSERT INTO public.job_links VALUES ('47554a76-bd1b-44b1-bd1e-6dce71ae914f', 2, '["default", "app.jobs.work:Fails", "{\"what\":\"link 4\",\"queue\":\"default\"}", "{\"keep_result\":2592000.0}", null, null, 0.0, null, null, "47554a76-bd1b-44b1-bd1e-6dce71ae914f"]');
INSERT INTO public.job_links VALUES ('47554a76-bd1b-44b1-bd1e-6dce71ae914f', 3, '["default", "app.jobs.work:Say", "{\"what\":\"5\",\"queue\":\"default\"}", "{\"keep_result\":2592000.0}", null, null, 0.0, null, null, "47554a76-bd1b-44b1-bd1e-6dce71ae914f"]');
INSERT INTO public.job_links VALUES ('47554a76-bd1b-44b1-bd1e-6dce71ae914f:catch', 0, '["default", "app.jobs.work:Callback", "{\"what\":\"chain''s catch\",\"queue\":\"default\"}", "{\"keep_result\":2592000.0}", null, "[[[-5025459263862836248, \"Callback:chain''s catch\", 1, 5.0, 60.0, false]], [-9111963264942549793, false, null]]", 0.0, null, null, "47554a76-bd1b-44b1-bd1e-6dce71ae914f:catch"]');
INSERT INTO public.job_links VALUES ('caeedcec-c958-4a7f-a436-89020be26d32', 0, '["default", "app.jobs.work:Guarded", "{\"what\":\"member 3\",\"queue\":\"default\"}", "{\"keep_result\":2592000.0}", null, "[[[-9174181712302983689, \"Guarded:member 3\", 1, 5.0, 60.0, false]], [2007572125259269751, false, null]]", 0.0, null, "1c4ac2e3-e658-47bb-a62a-d379c80c3031", "caeedcec-c958-4a7f-a436-89020be26d32"]');
INSERT INTO public.job_links VALUES ('84c519d7-9ac1-43c8-a746-090c9a9a8b3e', 0, '["default", "app.jobs.work:Say", "{\"what\":\"dropped\",\"queue\":\"default\"}", "{\"keep_result\":2592000.0}", null, null, 0.0, null, "bb141131-7b87-4d86-8041-3270d21430f7", "84c519d7-9ac1-43c8-a746-090c9a9a8b3e"]');
INSERT INTO public.job_links VALUES ('1c4ac2e3-e658-47bb-a62a-d379c80c3031', 7012486389903351131, '[1, 1]');
INSERT INTO public.job_statuses VALUES (1, NULL, 'app.jobs.work:Say', 'old', '[false, "{\"pages\":3,\"cause\":{\"$\":\"object\",\"class\":\"artisan_py.database.records:Caught\",\"fields\":{\"job_id\":7,\"name\":\"Import\",\"exception\":\"ValueError\",\"message\":\"stored\"}}}"]', 1801355189.05394);
INSERT INTO public.job_statuses VALUES (2, NULL, 'app.jobs.work:Secret', 'old', '[true, "gAAAAABrNvK1UXT0jFVAWeNSqZaKWqcMdpLy-8O1iMqNGnV5nnxFRZEkze3w441lupiIeGA8UBLRt9NV9QrBGvIo9h_0LwlMdzKGkqh47hjjut10fYCpevRIK8pl5oUGhi5HmmAz8vvLB6G-D9L_4S6iOd08OJ6CwsdGpgqltyVGE3M2ryddEF0yvvThFnCOO7_E3gNe5w_xXcyZGhdbKU06YkFwj6wtylkNEDsayoTe-oymlMpjRxbNrOWAL7G2XJsAqXx9LrqG"]', 1801355189.05587);
INSERT INTO public.job_statuses VALUES (13, NULL, 'app.jobs.work:Say', 'old', '[false, "\"link 1\""]', 1801355189.07582);
INSERT INTO public.job_statuses VALUES (16, NULL, 'app.jobs.work:Say', 'old', '[false, "\"member 1\""]', 1801355189.09484);
INSERT INTO public.job_statuses VALUES (3, '[1, 4, "a quarter"]', NULL, NULL, NULL, NULL);
INSERT INTO public.job_statuses VALUES (5, '[1, 4, "a quarter"]', NULL, NULL, NULL, NULL);
INSERT INTO public.jobs VALUES (6, 1, 1798849588.98536, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'default', 'app.jobs.work:Say', '{"what":"delayed","queue":"default"}', '{"keep_result":2592000.0}', NULL, NULL, NULL, NULL, 1798763188.98536, NULL, 0);
INSERT INTO public.jobs VALUES (7, 1, 1798763188.98946, NULL, NULL, 0, 0, NULL, NULL, 6332468888787761928, NULL, NULL, NULL, NULL, 'default', 'app.jobs.work:Unique', '{"what":"unique","queue":"default"}', '{"keep_result":2592000.0}', NULL, '[[], [6332468888787761928, false, null]]', NULL, NULL, 1798763188.98946, NULL, 0);
INSERT INTO public.jobs VALUES (8, 1, 1798763188.99079, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'default', 'app.jobs.work:Secret', 'gAAAAABrNvK0nN2hForG39IkepZkRBVMCQhAFtdRWZYQqeoGIXVM7Hyx0yLpiRBp7-gDNTbXndzAYOwdUWttvd44eg1z39DOvQjuo8n3mKoVhVrPCZe0rlIXqygFlYDwqBBLWZKs1YrqeA9CJNGFqCSlpOsJx3uHkZNVeeq13tCn28nHmNMusMx_F9SE6epqpBKQEXwOS9eVgBRyCcOLbPLL3O_JY0ThSE1kbO22Ox5-x-MAkqEGgDgd0OYhjG2_j2CuevBBGyjs4HmvSBpFgjpufmuad9aKkv72TAGLc5L3GUACUKtiRfEWNoPMrcBKxq0ZASzd1-Vv8i7pjLFxJqhBiU2H7CmddA==', '{"keep_result":2592000.0,"encrypted":true}', NULL, NULL, NULL, NULL, 1798763188.99079, NULL, 0);
INSERT INTO public.jobs VALUES (9, 1, 1798763188.99106, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'default', 'app.jobs.work:Say', '{"what":{"$":"object","class":"artisan_py.queue.lifecycle:QueueBusy","fields":{"queue":"mail","size":9}},"queue":"default"}', '{"keep_result":2592000.0}', NULL, NULL, NULL, NULL, 1798763188.99106, NULL, 0);
INSERT INTO public.jobs VALUES (11, 1, 1798763188.99374, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'paused', 'app.jobs.work:Say', '{"what":"paused","queue":"paused"}', '{"keep_result":2592000.0}', NULL, NULL, NULL, NULL, 1798763188.99374, NULL, 0);
INSERT INTO public.jobs VALUES (12, 1, 1798763188.99678, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'default', 'app.jobs.work:SaysContext', '{}', NULL, '{"cause":{"$":"object","class":"artisan_py.database.records:Caught","fields":{"job_id":7,"name":"Import","exception":"ValueError","message":"stored"}}}', NULL, NULL, NULL, 1798763188.99678, NULL, 0);
INSERT INTO public.jobs VALUES (17, 1, 1798763189.01464, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'default', 'app.jobs.work:Say', '{"what":"member 2","queue":"default"}', '{"keep_result":2592000.0}', NULL, NULL, '1c4ac2e3-e658-47bb-a62a-d379c80c3031', 'caeedcec-c958-4a7f-a436-89020be26d32', 1798763189.01464, NULL, 0);
INSERT INTO public.jobs VALUES (18, 1, 1798763189.01841, NULL, NULL, 0, 0, '["skip", "its batch was cancelled", ""]', NULL, NULL, NULL, NULL, NULL, NULL, 'default', 'app.jobs.work:Say', '{"what":"skipped","queue":"default"}', '{"keep_result":2592000.0}', NULL, NULL, 'bb141131-7b87-4d86-8041-3270d21430f7', '84c519d7-9ac1-43c8-a746-090c9a9a8b3e', 1798763189.01841, NULL, 0);
INSERT INTO public.jobs VALUES (19, 1, 1798763189.07742, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'default', 'app.jobs.work:Say', '{"what":"link 2","queue":"default"}', '{"keep_result":2592000.0}', NULL, NULL, NULL, '47554a76-bd1b-44b1-bd1e-6dce71ae914f', 1798763189.07742, NULL, 0);
INSERT INTO public.jobs VALUES (20, 1, 1798763189.0837, NULL, NULL, 0, 0, NULL, NULL, -7436850285386370712, NULL, NULL, NULL, NULL, 'default', 'app.jobs.work:Callback', '{"what":"queued catch","queue":"default"}', '{"keep_result": 2592000.0, "occasion": [null, [14, "Fails", "ValueError", "early"]]}', NULL, '[[[6237591293636193535, "Callback:queued catch", 1, 5.0, 60.0, false]], [-7436850285386370712, false, null]]', NULL, NULL, 1798763189.0837, NULL, 0);
INSERT INTO public.jobs VALUES (3, 0, 1798763188.97692, 2535313413340243, 1798763189.85678, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'stalls', 'app.jobs.work:Holds', '{"what":"holder","queue":"stalls"}', '{"keep_result":2592000.0}', NULL, '[[[-8725832179249733947, "printer", 1, null, null, false]], null]', NULL, NULL, 1798763188.97692, NULL, 1);
INSERT INTO public.jobs VALUES (21, 1, 1798763189.1338, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'default', 'app.jobs.work:Say', '{"what":"added","queue":"default"}', '{"keep_result":2592000.0}', NULL, NULL, '1c4ac2e3-e658-47bb-a62a-d379c80c3031', NULL, 1798763189.1338, NULL, 0);
INSERT INTO public.jobs VALUES (22, 1, 1798763189.15451, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'default', 'app.observers.notes:NoteObserver', '[{"$":"model","class":"app.jobs.work:Note","key":[1]},{"title":{"$":"object","class":"artisan_py.queue.observer:Change","fields":{"old":"Draft","new":"Final"}}}]', '{"method":"updated"}', NULL, NULL, NULL, NULL, 1798763189.15451, NULL, 0);
INSERT INTO public.jobs VALUES (23, 1, 1798763189.15548, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'default', 'app.observers.notes:NoteObserver', '[{"$":"object","class":"artisan_py.database.model_changes:DeletedRow","fields":{"model":"app.jobs.work:Note","columns":{"id":2,"title":"Gone"}}}]', '{"method":"deleted"}', NULL, NULL, NULL, NULL, 1798763189.15548, NULL, 0);
INSERT INTO public.jobs VALUES (24, 1, 1798763189.15628, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'default', 'app.observers.notes:SecretObserver', 'gAAAAABrNvK1HlLH7AyxKRWXEnJsTN8QEakU9cvABfINpVdvrjBJ2g3yJjpFCCNlVKZXnYDg2X_f9CkHVhxMX1NxbhBA3i3WkhLBWrzGKZV_WqQUIeAg1O4YcYZwuVktiwyz9B70GPAYsLH1mNtZupTJJBw1cCyMNrjFqQcCKYY7BN5DSvFG08cQKJlfY3EWNYaJ33BVNAhjjMZaLJ-l4Mw8MiKBtL5EcXKIXVaQhCwNnFd0hz48O8Hv0QLQsGb60aEnVAgDtvVfrysnZrpx40APtOg7xOJ0yw==', '{"method":"deleted","encrypted":true}', NULL, NULL, NULL, NULL, 1798763189.15628, NULL, 0);
INSERT INTO public.jobs VALUES (25, 1, 1798763189.1714, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'default', 'artisan_py.schedule.jobs:ScheduledCall', '{"task":"app.providers.scheduling:tidy","timing":"* * * * * Europe/Paris","timeout":0.0}', '{"timeout":0.0}', NULL, NULL, NULL, NULL, 1798763189.1714, NULL, 0);
INSERT INTO public.jobs VALUES (26, 1, 1798763189.17561, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'default', 'artisan_py.schedule.jobs:ScheduledAsyncCall', '{"task":"sweep","timing":"* * * * * UTC","timeout":0.0}', '{"timeout":0.0}', NULL, NULL, NULL, NULL, 1798763189.17561, NULL, 0);
INSERT INTO public.jobs VALUES (27, 1, 1798763189.17885, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'default', 'artisan_py.schedule.jobs:ScheduledCall', '{"task":"app.providers.scheduling:purge","timing":"* * * * * UTC","timeout":0.0}', '{"timeout":0.0}', NULL, NULL, NULL, NULL, 1798763189.17885, NULL, 0);
INSERT INTO public.jobs VALUES (28, 1, 1798763189.18194, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'commands', 'artisan_py.schedule.jobs:ScheduledCommand', '{"task":"artisan-py queue:prune-batches --hours=9000","timing":"* * * * * UTC","timeout":0.0}', '{"timeout":0.0}', NULL, NULL, NULL, NULL, 1798763189.18194, NULL, 0);
INSERT INTO public.jobs VALUES (29, 1, 1798763189.18514, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'default', 'app.jobs.work:Say', '{"what":"tick","queue":"default"}', '{"keep_result":2592000.0}', NULL, NULL, NULL, NULL, 1798763189.18514, NULL, 0);
INSERT INTO public.jobs VALUES (30, 1, 1798763189.18838, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'default', 'app.jobs.work:Say', '{"what":"tock","queue":"default"}', '{"keep_result":2592000.0}', NULL, NULL, NULL, NULL, 1798763189.18838, NULL, 0);
INSERT INTO public.jobs VALUES (4, 2, 1798763188.98362, NULL, 1798763189.85678, 0, 0, NULL, 'printer', NULL, NULL, NULL, NULL, NULL, 'stalls', 'app.jobs.work:Keyed', '{"what":"parked","queue":"stalls"}', '{"keep_result":2592000.0}', NULL, '[[[-8725832179249733947, "printer", 1, null, null, false]], null]', NULL, NULL, 1798763188.98362, NULL, 0);
INSERT INTO public.jobs VALUES (5, 0, 1798763188.98504, 2535313413340243, 1798763189.85678, 0, 0, '["cancel", "The job was cancelled.", ""]', NULL, NULL, NULL, NULL, NULL, NULL, 'stalls', 'app.jobs.work:Stalls', '{"what":"cancelled","queue":"stalls"}', '{"keep_result":2592000.0}', NULL, NULL, NULL, NULL, 1798763188.98504, NULL, 1);
INSERT INTO public.notes VALUES (1, 'Final');
INSERT INTO public.queue_metrics VALUES (0, 'old', 'DONE', 4, 0.31947994232177734, 0.0017368500007250987);
INSERT INTO public.queue_metrics VALUES (0, 'old', 'FAIL', 3, 0.21921014785766602, 0.0010960499998873274);
INSERT INTO public.queue_metrics VALUES (29979386, 'old', 'DONE', 4, 0.31947994232177734, 0.0017368500007250987);
INSERT INTO public.queue_metrics VALUES (29979386, 'old', 'FAIL', 3, 0.21921014785766602, 0.0010960499998873274);
INSERT INTO public.queue_pauses VALUES ('paused', 1798763188.99595);
INSERT INTO public.queue_workers VALUES (2535313413340243, '', '', 3916, '["stalls"]', 3, 20, 1798763189.85224, 1798763189.85224, true, false);
INSERT INTO public.rate_limits VALUES ('["throttle", 3600.0, "api"]', 1, 1798766789.16582);
INSERT INTO public.scheduled_tasks VALUES ('app.providers.scheduling:tidy @ * * * * * Europe/Paris', 1798763160, 25);
INSERT INTO public.scheduled_tasks VALUES ('sweep @ * * * * * UTC', 1798763160, 26);
INSERT INTO public.scheduled_tasks VALUES ('app.providers.scheduling:purge @ * * * * * UTC', 1798763160, 27);
INSERT INTO public.scheduled_tasks VALUES ('artisan-py queue:prune-batches --hours=9000 @ * * * * * UTC', 1798763160, 28);
INSERT INTO public.scheduled_tasks VALUES ('app.jobs.work:Say @ * * * * * UTC #6e0ecbd717ad65de', 1798763160, 29);
INSERT INTO public.scheduled_tasks VALUES ('app.jobs.work:Say @ * * * * * UTC #627968cf51f2635a', 1798763160, 30);
SELECT pg_catalog.setval('public.jobs_id_seq', 30, true);
SELECT pg_catalog.setval('public.notes_id_seq', 2, true);
ALTER TABLE ONLY public.artisan_migrations
    ADD CONSTRAINT artisan_migrations_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.cache_locks
    ADD CONSTRAINT cache_locks_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.cache
    ADD CONSTRAINT cache_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.failed_jobs
    ADD CONSTRAINT failed_jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.job_batches
    ADD CONSTRAINT job_batches_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.job_keys
    ADD CONSTRAINT job_keys_pkey PRIMARY KEY (job_id, key);
ALTER TABLE ONLY public.job_links
    ADD CONSTRAINT job_links_pkey PRIMARY KEY (chain_id, "position");
ALTER TABLE ONLY public.job_statuses
    ADD CONSTRAINT job_statuses_pkey PRIMARY KEY (job_id);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.notes
    ADD CONSTRAINT notes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.queue_metrics
    ADD CONSTRAINT queue_metrics_pkey PRIMARY KEY (minute, queue, outcome);
ALTER TABLE ONLY public.queue_pauses
    ADD CONSTRAINT queue_pauses_pkey PRIMARY KEY (queue);
ALTER TABLE ONLY public.queue_workers
    ADD CONSTRAINT queue_workers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.rate_limits
    ADD CONSTRAINT rate_limits_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.scheduled_tasks
    ADD CONSTRAINT scheduled_tasks_pkey PRIMARY KEY (task);
CREATE INDEX cache_expiry_index ON public.cache USING btree (expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX failed_jobs_kind_index ON public.failed_jobs USING btree (name, exception, queue, failed_at);
CREATE INDEX failed_jobs_time_index ON public.failed_jobs USING btree (failed_at, id);
CREATE INDEX job_batches_time_index ON public.job_batches USING btree (created_at);
CREATE INDEX job_keys_expiry_index ON public.job_keys USING btree (expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX job_keys_line_index ON public.job_keys USING btree (key, held, queue, due_at, job_id);
CREATE INDEX job_statuses_expiry_index ON public.job_statuses USING btree (expires_at);
CREATE INDEX jobs_batch_index ON public.jobs USING btree (batch_id) WHERE (batch_id IS NOT NULL);
CREATE INDEX jobs_order_index ON public.jobs USING btree (state, queue, available_at, id);
CREATE INDEX jobs_unique_index ON public.jobs USING btree (unique_key) WHERE (unique_key IS NOT NULL);
