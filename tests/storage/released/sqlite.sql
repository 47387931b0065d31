BEGIN TRANSACTION;
CREATE TABLE artisan_migrations (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT artisan_migrations_pkc PRIMARY KEY (version_num)
);
INSERT INTO "artisan_migrations" VALUES('0001');
CREATE TABLE cache (
	"key" TEXT NOT NULL, 
	value TEXT NOT NULL, 
	expires_at DOUBLE, 
	PRIMARY KEY ("key")
);
INSERT INTO "cache" VALUES('values','[{"$":"object","class":"artisan_py.database.records:Caught","fields":{"job_id":7,"name":"Import","exception":"ValueError","message":"stored"}},{"$":"object","class":"artisan_py.queue.status:Progress","fields":{"done":1,"total":2,"message":"half"}},{"$":"object","class":"artisan_py.queue.overlapping:WithoutOverlapping","fields":{"key":"printer","release_after":{"$":"unset"},"expires_after":{"$":"unset"},"limit":1,"_prefix":"","_shared":false,"_drops":false,"_release_after":null,"_expires_after":null}}]',1.7987667881439909935e+09);
INSERT INTO "cache" VALUES('count','41',NULL);
CREATE TABLE cache_locks (
	"key" TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "cache_locks" VALUES('report','c7e1da75f4fc6ebcd3d0ffb6ddcf284b',1.79876678814700841904e+09);
CREATE TABLE failed_jobs (
	id INTEGER NOT NULL, 
	failed_at DOUBLE NOT NULL, 
	exception TEXT NOT NULL, 
	message TEXT NOT NULL, 
	queue TEXT NOT NULL, 
	name TEXT NOT NULL, 
	payload TEXT NOT NULL, 
	options TEXT, 
	context TEXT, 
	guards TEXT, 
	batch_id TEXT, 
	chain_id TEXT, 
	created_at DOUBLE NOT NULL, 
	retry_until DOUBLE, 
	attempts INTEGER DEFAULT 0 NOT NULL, 
	traceback TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "failed_jobs" VALUES(10,1.79876318802598714828e+09,'ValueError','not yet','old','app.jobs.work:FailsOnce','{"what":"retried","queue":"old"}','{"keep_result":2592000.0}',NULL,'[[[-8365412100585086003, "FailsOnce:retried", 1, 5.0, 60.0, false]], [3573050663064228790, false, null]]',NULL,NULL,1.79876318791200661659e+09,NULL,1,'');
INSERT INTO "failed_jobs" VALUES(14,1.7987631880329875946e+09,'ValueError','early','old','app.jobs.work:Fails','{"what":"early","queue":"old"}','{"keep_result":2592000.0}',NULL,NULL,NULL,'56ce183b-e22c-4b53-89de-be6015c816b4',1.79876318792801952362e+09,NULL,1,'');
INSERT INTO "failed_jobs" VALUES(15,1.79876318803801679611e+09,'ValueError','not yet','old','app.jobs.work:Callback','{"what":"failed then","queue":"old"}','{"keep_result": 2592000.0, "occasion": ["39552eba-ffc5-4fa7-b83d-322886b5ce1b", null]}',NULL,'[[[-3856201808458697514, "Callback:failed then", 1, 5.0, 60.0, false]], [9112989248530932482, false, null]]',NULL,NULL,1.79876318793099665642e+09,NULL,1,'');
CREATE TABLE job_batches (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	total_jobs INTEGER DEFAULT 0 NOT NULL, 
	pending_jobs INTEGER DEFAULT 0 NOT NULL, 
	failed_jobs INTEGER DEFAULT 0 NOT NULL, 
	options TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	cancelled_at DOUBLE, 
	finished_at DOUBLE, 
	PRIMARY KEY (id)
);
INSERT INTO "job_batches" VALUES('39552eba-ffc5-4fa7-b83d-322886b5ce1b','Empty',0,0,0,'{"allow_failures": false, "queue": null, "callbacks": {"catch": []}, "halted": false, "stragglers": null}',1.79876318792898511887e+09,NULL,1.79876318793300843239e+09);
INSERT INTO "job_batches" VALUES('881b7277-2894-4f69-ad6a-e7f7f0dcfcc6','Import',3,2,0,'{"allow_failures": false, "queue": null, "callbacks": {"then": [["default", "app.jobs.work:Callback", "{\"what\":\"then\",\"queue\":\"default\"}", "{\"keep_result\":2592000.0}", null, "[[[8649741934452603409, \"Callback:then\", 1, 5.0, 60.0, false]], [3388564646419501525, false, null]]", 0.0, null, null, null]], "catch": [["default", "app.jobs.work:Callback", "{\"what\":\"no\",\"queue\":\"default\"}", "{\"keep_result\":2592000.0}", null, "[[[-7190471521719361044, \"Callback:no\", 1, 5.0, 60.0, false]], [-499575070094946358, false, null]]", 0.0, null, null, null]], "finally": [["default", "app.jobs.work:Callback", "{\"what\":\"finally\",\"queue\":\"default\"}", "{\"keep_result\":2592000.0}", null, "[[[6064646266748386539, \"Callback:finally\", 1, 5.0, 60.0, false]], [961851891541098709, false, null]]", 0.0, null, null, null]]}, "halted": false, "stragglers": null}',1798763187.93502,NULL,NULL);
INSERT INTO "job_batches" VALUES('83ddd2c7-b66f-44cf-b3ef-52e0768d98c9','Stopped',2,2,0,'{"allow_failures": false, "queue": null, "callbacks": {"then": [], "catch": [], "finally": [["default", "app.jobs.work:Callback", "{\"what\":\"after the stop\",\"queue\":\"default\"}", "{\"keep_result\":2592000.0}", null, "[[[-3930261794259304725, \"Callback:after the stop\", 1, 5.0, 60.0, false]], [6801966597618016609, false, null]]", 0.0, null, null, null]]}, "halted": true, "stragglers": null}',1.79876318793799734116e+09,1.79876318794101476669e+09,NULL);
CREATE TABLE job_keys (
	job_id BIGINT NOT NULL, 
	"key" BIGINT NOT NULL, 
	label TEXT NOT NULL, 
	queue TEXT NOT NULL, 
	due_at DOUBLE NOT NULL, 
	waits BOOLEAN NOT NULL, 
	held SMALLINT DEFAULT 0 NOT NULL, 
	expires_at DOUBLE, 
	PRIMARY KEY (job_id, "key")
);
INSERT INTO "job_keys" VALUES(3,-8725832179249733947,'printer','stalls',1.79876318790098285675e+09,1,1,NULL);
INSERT INTO "job_keys" VALUES(4,-8725832179249733947,'printer','stalls',1.79876318790601205826e+09,1,0,NULL);
INSERT INTO "job_keys" VALUES(20,6237591293636193535,'Callback:queued catch','default',1.79876318803399348259e+09,0,0,NULL);
CREATE TABLE job_links (
	chain_id TEXT NOT NULL, 
	position BIGINT NOT NULL, 
	job TEXT NOT NULL, 
	PRIMARY KEY (chain_id, position)
);
INSERT INTO "job_links" VALUES('3ccb4d35-d419-4931-9e2d-cfbeccd911c7',1,'["default", "app.jobs.work:Guarded", "{\"what\":\"link 3\",\"queue\":\"default\"}", "{\"keep_result\":2592000.0}", null, "[[[-793881338020265509, \"Guarded:link 3\", 1, 5.0, 60.0, false]], [-5126040064699289522, false, null]]", 0.0, null, null, "3ccb4d35-d419-4931-9e2d-cfbeccd911c7"]');
INSERT INTO "job_links" VALUES('3ccb4d35-d419-4931-9e2d-cfbeccd911c7',2,'["default", "app.jobs.work:Fails", "{\"what\":\"link 4\",\"queue\":\"default\"}", "{\"keep_result\":2592000.0}", null, null, 0.0, null, null, "3ccb4d35-d419-4931-9e2d-cfbeccd911c7"]');
INSERT INTO "job_links" VALUES('3ccb4d35-d419-4931-9e2d-cfbeccd911c7',3,'["default", "app.jobs.work:Say", "{\"what\":\"5\",\"queue\":\"default\"}", "{\"keep_result\":2592000.0}", null, null, 0.0, null, null, "3ccb4d35-d419-4931-9e2d-cfbeccd911c7"]');
INSERT INTO "job_links" VALUES('3ccb4d35-d419-4931-9e2d-cfbeccd911c7:catch',0,'["default", "app.jobs.work:Callback", "{\"what\":\"chain''s catch\",\"queue\":\"default\"}", "{\"keep_result\":2592000.0}", null, "[[[-5025459263862836248, \"Callback:chain''s catch\", 1, 5.0, 60.0, false]], [-9111963264942549793, false, null]]", 0.0, null, null, "3ccb4d35-d419-4931-9e2d-cfbeccd911c7:catch"]');
INSERT INTO "job_links" VALUES('8dc93378-1822-41c3-bdb9-4bc1341d35ee',0,'["default", "app.jobs.work:Guarded", "{\"what\":\"member 3\",\"queue\":\"default\"}", "{\"keep_result\":2592000.0}", null, "[[[-9174181712302983689, \"Guarded:member 3\", 1, 5.0, 60.0, false]], [2007572125259269751, false, null]]", 0.0, null, "881b7277-2894-4f69-ad6a-e7f7f0dcfcc6", "8dc93378-1822-41c3-bdb9-4bc1341d35ee"]');
INSERT INTO "job_links" VALUES('2f7d910e-8c26-4168-b31d-648784fa769a',0,'["default", "app.jobs.work:Say", "{\"what\":\"dropped\",\"queue\":\"default\"}", "{\"keep_result\":2592000.0}", null, null, 0.0, null, "83ddd2c7-b66f-44cf-b3ef-52e0768d98c9", "2f7d910e-8c26-4168-b31d-648784fa769a"]');
INSERT INTO "job_links" VALUES('881b7277-2894-4f69-ad6a-e7f7f0dcfcc6',1384512007611197741,'[1, 1]');
CREATE TABLE job_statuses (
	job_id BIGINT NOT NULL, 
	progress TEXT, 
	name TEXT, 
	queue TEXT, 
	result TEXT, 
	expires_at DOUBLE, 
	PRIMARY KEY (job_id)
);
INSERT INTO "job_statuses" VALUES(1,NULL,'app.jobs.work:Say','old','[false, "{\"pages\":3,\"cause\":{\"$\":\"object\",\"class\":\"artisan_py.database.records:Caught\",\"fields\":{\"job_id\":7,\"name\":\"Import\",\"exception\":\"ValueError\",\"message\":\"stored\"}}}"]',1.80135518801701521873e+09);
INSERT INTO "job_statuses" VALUES(2,NULL,'app.jobs.work:Secret','old','[true, "gAAAAABrNvK0-_IMTGheJoiKBD1o5Qys3jMqyEZzGcu4ogxlp3mMeZhL0do98tTjVmu8McAhwxFT0RECdSwIGysMueowZFYOAs3ZNJZyUEnOB8wSZeh-mG2BHXcKDTi4M2T6-BnbSoWGqwkAFq768CanTHcOdm1IGXuSrn32m_yIKOKoyTWlYdA2ALVw6SmUnQ0lkzE515g7qS-np-szoXimluMYi2u9mUFAGRw6tU3EkiaT2uZgUfRTy11B-ALaEarUl0K7l5pn"]',1.80135518801798081398e+09);
INSERT INTO "job_statuses" VALUES(13,NULL,'app.jobs.work:Say','old','[false, "\"link 1\""]',1.80135518803101634979e+09);
INSERT INTO "job_statuses" VALUES(16,NULL,'app.jobs.work:Say','old','[false, "\"member 1\""]',1.80135518803998827934e+09);
INSERT INTO "job_statuses" VALUES(3,'[1, 4, "a quarter"]',NULL,NULL,NULL,NULL);
INSERT INTO "job_statuses" VALUES(5,'[1, 4, "a quarter"]',NULL,NULL,NULL,NULL);
CREATE TABLE jobs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	state SMALLINT DEFAULT 1 NOT NULL, 
	available_at DOUBLE NOT NULL, 
	worker_id BIGINT, 
	started_at DOUBLE, 
	exceptions INTEGER DEFAULT 0 NOT NULL, 
	crashes INTEGER DEFAULT 0 NOT NULL, 
	verdict TEXT, 
	waiting_for TEXT, 
	unique_key BIGINT, 
	unique_until DOUBLE, 
	unique_owner BOOLEAN, 
	last_error TEXT, 
	last_traceback TEXT, 
	queue TEXT NOT NULL, 
	name TEXT NOT NULL, 
	payload TEXT NOT NULL, 
	options TEXT, 
	context TEXT, 
	guards TEXT, 
	batch_id TEXT, 
	chain_id TEXT, 
	created_at DOUBLE NOT NULL, 
	retry_until DOUBLE, 
	attempts INTEGER DEFAULT 0 NOT NULL
);
INSERT INTO "jobs" VALUES(3,0,1.79876318790098285675e+09,3514125434066967,1.79876318877400159836e+09,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'stalls','app.jobs.work:Holds','{"what":"holder","queue":"stalls"}','{"keep_result":2592000.0}',NULL,'[[[-8725832179249733947, "printer", 1, null, null, false]], null]',NULL,NULL,1.79876318790098285675e+09,NULL,1);
INSERT INTO "jobs" VALUES(4,2,1.79876318790601205826e+09,NULL,1.79876318877400159836e+09,0,0,NULL,'printer',NULL,NULL,NULL,NULL,NULL,'stalls','app.jobs.work:Keyed','{"what":"parked","queue":"stalls"}','{"keep_result":2592000.0}',NULL,'[[[-8725832179249733947, "printer", 1, null, null, false]], null]',NULL,NULL,1.79876318790601205826e+09,NULL,0);
INSERT INTO "jobs" VALUES(5,0,1.79876318790701770782e+09,3514125434066967,1.79876318877400159836e+09,0,0,'["cancel", "The job was cancelled.", ""]',NULL,NULL,NULL,NULL,NULL,NULL,'stalls','app.jobs.work:Stalls','{"what":"cancelled","queue":"stalls"}','{"keep_result":2592000.0}',NULL,NULL,NULL,NULL,1.79876318790701770782e+09,NULL,1);
INSERT INTO "jobs" VALUES(6,1,1.79884958790798330307e+09,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'default','app.jobs.work:Say','{"what":"delayed","queue":"default"}','{"keep_result":2592000.0}',NULL,NULL,NULL,NULL,1.79876318790798330307e+09,NULL,0);
INSERT INTO "jobs" VALUES(7,1,1.79876318790999507904e+09,NULL,NULL,0,0,NULL,NULL,6332468888787761928,NULL,NULL,NULL,NULL,'default','app.jobs.work:Unique','{"what":"unique","queue":"default"}','{"keep_result":2592000.0}',NULL,'[[], [6332468888787761928, false, null]]',NULL,NULL,1.79876318790999507904e+09,NULL,0);
INSERT INTO "jobs" VALUES(8,1,1.79876318791100072861e+09,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'default','app.jobs.work:Secret','gAAAAABrNvKz7IPqmUM7Nj2KYV5bCC98cfX_ULi3tIRkVM1vdV8T_Hm1Ifv4SSKYvfjaevfOMaJSnOmxRmmZfRiUMHIyH-vk2l0n_QCVUwjQNkhusqUkdKvbLt6uMXrWelx9LUGCBjQx6EGO36TEKRQt4rYYl_jOxRtVZ1LnCC0Poc9nowf_Egdlv8YO8RIj33SnY8ykXBSBOFxisAHQkpT5cWX7uH0qZq91RTwVDBFeCdIH8JUlMPH-1DZbblUiuDycitzXOC8s2riVTLbZHIEK5C9XVPwFu__cvr4PKSCqFYNwLZnXKL5fv9iykeEjDOmTcu98mpcGV5Rf37QgFHDz8OHQnX7f3A==','{"keep_result":2592000.0,"encrypted":true}',NULL,NULL,NULL,NULL,1.79876318791100072861e+09,NULL,0);
INSERT INTO "jobs" VALUES(9,1,1.79876318791100072861e+09,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'default','app.jobs.work:Say','{"what":{"$":"object","class":"artisan_py.queue.lifecycle:QueueBusy","fields":{"queue":"mail","size":9}},"queue":"default"}','{"keep_result":2592000.0}',NULL,NULL,NULL,NULL,1.79876318791100072861e+09,NULL,0);
INSERT INTO "jobs" VALUES(11,1,1.79876318791200661659e+09,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'paused','app.jobs.work:Say','{"what":"paused","queue":"paused"}','{"keep_result":2592000.0}',NULL,NULL,NULL,NULL,1.79876318791200661659e+09,NULL,0);
INSERT INTO "jobs" VALUES(12,1,1.79876318791498398781e+09,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'default','app.jobs.work:SaysContext','{}',NULL,'{"cause":{"$":"object","class":"artisan_py.database.records:Caught","fields":{"job_id":7,"name":"Import","exception":"ValueError","message":"stored"}}}',NULL,NULL,NULL,1.79876318791498398781e+09,NULL,0);
INSERT INTO "jobs" VALUES(17,1,1.79876318793598556519e+09,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'default','app.jobs.work:Say','{"what":"member 2","queue":"default"}','{"keep_result":2592000.0}',NULL,NULL,'881b7277-2894-4f69-ad6a-e7f7f0dcfcc6','8dc93378-1822-41c3-bdb9-4bc1341d35ee',1.79876318793598556519e+09,NULL,0);
INSERT INTO "jobs" VALUES(18,1,1.79876318793799734116e+09,NULL,NULL,0,0,'["skip", "its batch was cancelled", ""]',NULL,NULL,NULL,NULL,NULL,NULL,'default','app.jobs.work:Say','{"what":"skipped","queue":"default"}','{"keep_result":2592000.0}',NULL,NULL,'83ddd2c7-b66f-44cf-b3ef-52e0768d98c9','2f7d910e-8c26-4168-b31d-648784fa769a',1.79876318793799734116e+09,NULL,0);
INSERT INTO "jobs" VALUES(19,1,1.79876318803198194504e+09,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'default','app.jobs.work:Say','{"what":"link 2","queue":"default"}','{"keep_result":2592000.0}',NULL,NULL,NULL,'3ccb4d35-d419-4931-9e2d-cfbeccd911c7',1.79876318803198194504e+09,NULL,0);
INSERT INTO "jobs" VALUES(20,1,1.79876318803399348259e+09,NULL,NULL,0,0,NULL,NULL,-7436850285386370712,NULL,NULL,NULL,NULL,'default','app.jobs.work:Callback','{"what":"queued catch","queue":"default"}','{"keep_result": 2592000.0, "occasion": [null, [14, "Fails", "ValueError", "early"]]}',NULL,'[[[6237591293636193535, "Callback:queued catch", 1, 5.0, 60.0, false]], [-7436850285386370712, false, null]]',NULL,NULL,1.79876318803399348259e+09,NULL,0);
INSERT INTO "jobs" VALUES(21,1,1.79876318806300163269e+09,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'default','app.jobs.work:Say','{"what":"added","queue":"default"}','{"keep_result":2592000.0}',NULL,NULL,'881b7277-2894-4f69-ad6a-e7f7f0dcfcc6',NULL,1.79876318806300163269e+09,NULL,0);
INSERT INTO "jobs" VALUES(22,1,1.7987631881120057106e+09,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'default','app.observers.notes:NoteObserver','[{"$":"model","class":"app.jobs.work:Note","key":[1]},{"title":{"$":"object","class":"artisan_py.queue.observer:Change","fields":{"old":"Draft","new":"Final"}}}]','{"method":"updated"}',NULL,NULL,NULL,NULL,1.7987631881120057106e+09,NULL,0);
INSERT INTO "jobs" VALUES(23,1,1.7987631881120057106e+09,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'default','app.observers.notes:NoteObserver','[{"$":"object","class":"artisan_py.database.model_changes:DeletedRow","fields":{"model":"app.jobs.work:Note","columns":{"id":2,"title":"Gone"}}}]','{"method":"deleted"}',NULL,NULL,NULL,NULL,1.7987631881120057106e+09,NULL,0);
INSERT INTO "jobs" VALUES(24,1,1.79876318811301136017e+09,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'default','app.observers.notes:SecretObserver','gAAAAABrNvK0o3j_ukF3FfB20maweqK-wrrITwAreFgMoFeOrNF9fSwRg-OuejIN_aYr7Pccj6UC_WiGbVzhlBTjcGhacDp6DVDgPxn3o7qIX-ooJR5v4oyEksbQ9Sx7wJq_s0rXlKZeWOu4H5X8v9Wy-gXmywKqX5Lp1HwRADBbxllVSJrxTCICKsw_QqpmGLWCnVtbQAefZ0tu7rh-0NS1ZlUnJUj8PqE3bVjKB2m54ULCzG_Y2toy8No4eIAuXxB9_jkF6dYttVdO2DzM0SiyrnJsEdA6zg==','{"method":"deleted","encrypted":true}',NULL,NULL,NULL,NULL,1.79876318811301136017e+09,NULL,0);
INSERT INTO "jobs" VALUES(25,1,1.79876318816298103333e+09,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'default','artisan_py.schedule.jobs:ScheduledCall','{"task":"app.providers.scheduling:tidy","timing":"* * * * * Europe/Paris","timeout":0.0}','{"timeout":0.0}',NULL,NULL,NULL,NULL,1.79876318816298103333e+09,NULL,0);
INSERT INTO "jobs" VALUES(26,1,1.79876318816700434685e+09,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'default','artisan_py.schedule.jobs:ScheduledAsyncCall','{"task":"sweep","timing":"* * * * * UTC","timeout":0.0}','{"timeout":0.0}',NULL,NULL,NULL,NULL,1.79876318816700434685e+09,NULL,0);
INSERT INTO "jobs" VALUES(27,1,1.79876318816998147964e+09,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'default','artisan_py.schedule.jobs:ScheduledCall','{"task":"app.providers.scheduling:purge","timing":"* * * * * UTC","timeout":0.0}','{"timeout":0.0}',NULL,NULL,NULL,NULL,1.79876318816998147964e+09,NULL,0);
INSERT INTO "jobs" VALUES(28,1,1.79876318817199325562e+09,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'commands','artisan_py.schedule.jobs:ScheduledCommand','{"task":"artisan-py queue:prune-batches --hours=9000","timing":"* * * * * UTC","timeout":0.0}','{"timeout":0.0}',NULL,NULL,NULL,NULL,1.79876318817199325562e+09,NULL,0);
INSERT INTO "jobs" VALUES(29,1,1.79876318817400479317e+09,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'default','app.jobs.work:Say','{"what":"tick","queue":"default"}','{"keep_result":2592000.0}',NULL,NULL,NULL,NULL,1.79876318817400479317e+09,NULL,0);
INSERT INTO "jobs" VALUES(30,1,1.79876318817601656914e+09,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'default','app.jobs.work:Say','{"what":"tock","queue":"default"}','{"keep_result":2592000.0}',NULL,NULL,NULL,NULL,1.79876318817601656914e+09,NULL,0);
CREATE TABLE notes (
	id INTEGER NOT NULL, 
	title VARCHAR NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "notes" VALUES(1,'Final');
CREATE TABLE queue_metrics (
	minute BIGINT NOT NULL, 
	queue TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	runs BIGINT NOT NULL, 
	wait_seconds DOUBLE NOT NULL, 
	run_seconds DOUBLE NOT NULL, 
	PRIMARY KEY (minute, queue, outcome)
);
INSERT INTO "queue_metrics" VALUES(0,'old','DONE',4,4.50007677078247070313e-01,1.50598999971407465637e-03);
INSERT INTO "queue_metrics" VALUES(0,'old','FAIL',3,3.13939332962036132812e-01,1.23432999998840386979e-03);
INSERT INTO "queue_metrics" VALUES(29979386,'old','DONE',4,4.50007677078247070313e-01,1.50598999971407465637e-03);
INSERT INTO "queue_metrics" VALUES(29979386,'old','FAIL',3,3.13939332962036132812e-01,1.23432999998840386979e-03);
CREATE TABLE queue_pauses (
	queue TEXT NOT NULL, 
	paused_at DOUBLE NOT NULL, 
	PRIMARY KEY (queue)
);
INSERT INTO "queue_pauses" VALUES('paused',1.79876318791401839256e+09);
CREATE TABLE queue_workers (
	id BIGINT NOT NULL, 
	name TEXT NOT NULL, 
	host TEXT NOT NULL, 
	pid INTEGER NOT NULL, 
	queues TEXT NOT NULL, 
	concurrency INTEGER NOT NULL, 
	lease DOUBLE NOT NULL, 
	started_at DOUBLE NOT NULL, 
	heartbeat_at DOUBLE NOT NULL, 
	consuming BOOLEAN NOT NULL, 
	stopping BOOLEAN NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "queue_workers" VALUES(3514125434066967,'','',3898,'["stalls"]',3,20.0,1.79876318877299571037e+09,1.79876318877299571037e+09,1,0);
CREATE TABLE rate_limits (
	"key" TEXT NOT NULL, 
	hits BIGINT NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "rate_limits" VALUES('["throttle", 3600.0, "api"]',1,1.79876678815300321579e+09);
CREATE TABLE scheduled_tasks (
	task TEXT NOT NULL, 
	last_tick DOUBLE NOT NULL, 
	last_job_id BIGINT, 
	PRIMARY KEY (task)
);
INSERT INTO "scheduled_tasks" VALUES('app.providers.scheduling:tidy @ * * * * * Europe/Paris',1798763160.0,25);
INSERT INTO "scheduled_tasks" VALUES('sweep @ * * * * * UTC',1798763160.0,26);
INSERT INTO "scheduled_tasks" VALUES('app.providers.scheduling:purge @ * * * * * UTC',1798763160.0,27);
INSERT INTO "scheduled_tasks" VALUES('artisan-py queue:prune-batches --hours=9000 @ * * * * * UTC',1798763160.0,28);
INSERT INTO "scheduled_tasks" VALUES('app.jobs.work:Say @ * * * * * UTC #6e0ecbd717ad65de',1798763160.0,29);
INSERT INTO "scheduled_tasks" VALUES('app.jobs.work:Say @ * * * * * UTC #627968cf51f2635a',1798763160.0,30);
CREATE INDEX cache_expiry_index ON cache (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX failed_jobs_kind_index ON failed_jobs (name, exception, queue, failed_at);
CREATE INDEX failed_jobs_time_index ON failed_jobs (failed_at, id);
CREATE INDEX job_batches_time_index ON job_batches (created_at);
CREATE INDEX job_keys_expiry_index ON job_keys (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX job_keys_line_index ON job_keys ("key", held, queue, due_at, job_id);
CREATE INDEX job_statuses_expiry_index ON job_statuses (expires_at);
CREATE INDEX jobs_batch_index ON jobs (batch_id) WHERE batch_id IS NOT NULL;
CREATE INDEX jobs_order_index ON jobs (state, queue, available_at, id);
CREATE INDEX jobs_unique_index ON jobs (unique_key) WHERE unique_key IS NOT NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',30);
COMMIT;
