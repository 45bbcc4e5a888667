BEGIN TRANSACTION;
CREATE TABLE rows (
    run INTEGER, key TEXT, source BLOB, row TEXT, labels BLOB, preview TEXT, UNIQUE (run, key)
);
INSERT INTO "rows" VALUES(1,'af6ea81eadbaaabcbbe35a9f042b3ce5d2a5f79d072cde6d7e68a119a4bb77da/None',X'2F7363616E732F7363616E2E6E7079','{"region_size": 41, "status": "ok", "pvalue": 0.125, "log_pvalue": -2.670184676462909, "pvalue_bounds": [0.06923557058012926, 0.06923943723419186], "naive_pvalue": 3.435678155598508e-09, "statistic": 1.5394658627717392, "standard_error": 0.2605158436103344, "truncation": [[1.4214570887577873, 1.695895288979174]], "undecided": [[null, -4.713639751100995], [1.9141947245883875, null]], "method": "exact", "alternative": "two-sided", "passes": 10, "null_value": 0.0, "approximate": false, "seed": null, "dice": null, "permutation_pvalue": null, "notes": []}',X'78019BEC17EA1B10C9C850C650AD9E925A9C5CA46EA5A05E9364A8AEA3A09E965F54529498179F5F94920A12774BCC294E058A17672416A402F91A163A0A169A3A0AB50A64032E0604606404B2192100270D9580A964000061ED1BD9','<svg viewBox="0 0 8 8" role="img" fill="none" stroke-linecap="square"><title>The scan and its region</title><image width="8" height="8" style="image-rendering:pixelated" href="data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAgAAAAICAAAAADhZOFXAAAAU0lEQVR4nAFIALf/AGAIZAhLSaobAVQXyRGNk/FUAZ7oLCqRXvFEASy3zCD+v0X1AuCiKhzt/+njAAnZ7q10wv9WAZOlivoT88OMARhHJw0ZwmCaVPsgpu/O8eUAAAAASUVORK5CYII="/><g stroke="currentColor" stroke-width="1.6"><path data-label="1" d="M3 1H5M0 2H3M5 2H7M0 6H1M1 7H2M2 8H7M0 2V6M1 6V7M2 7V8M3 1V2M5 1V2M7 2V8" vector-effect="non-scaling-stroke"/></g></svg>');
CREATE TABLE runs (id INTEGER PRIMARY KEY, settings TEXT UNIQUE);
INSERT INTO "runs" VALUES(1,'{"alpha": null, "alternative": "two-sided", "atol": 0, "channel": null, "channel_axis": 1, "confidence_level": null, "contrast": "Background(channel=None)", "covariance": null, "gamma": 0.5, "key": null, "lesions": false, "mask": null, "method": "exact", "model_sha256": "2c0ba4cbe79ec02319b46282ca32b9cf78ef0c67ba0648411fe476a2ae906a33", "null_value": 0, "permutations": 0, "reference": 0, "rng": null, "roitest": "0.1.0", "rtol": 0.001, "select": null, "sigma": 1, "slices": null, "template": null, "time_limit": null}');
CREATE TABLE written (digest TEXT PRIMARY KEY);
INSERT INTO "written" VALUES('9f86d3ff36224881bc910db2c622dc14b8c29014098ebd9fac0a5770996fd8c8');
INSERT INTO "written" VALUES('f403954e04786227289adc72d43b09461bffc51878c653d6fa5acea97cf3e44b');
INSERT INTO "written" VALUES('c84b4366991c859bcdbe66b077b8a855a37b64d132269380e7f8f0216b71a2bf');
INSERT INTO "written" VALUES('4a2bbfa9c15322a9f4c88c9181209d317ee1dc987d66847d4dd607d187b17f03');
INSERT INTO "written" VALUES('9cb6340890c592fc44cae6fb3976b4d7ce512d20b6fc31311b11cfbc6d2e7f5c');
INSERT INTO "written" VALUES('daa426217846d5358a947a392f27ef63be480e0b1d02b9586d437a71c80cef6f');
INSERT INTO "written" VALUES('8280f58acd151ae293fcfe527683aa675ab172943d896e30d9886efebf8740dc');
INSERT INTO "written" VALUES('b994052db3eb4f4f2a6e98ca5f826a737fcef63fdf2a3a4e09a223fb8ef95c76');
COMMIT;
PRAGMA user_version = 1;
