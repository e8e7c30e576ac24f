CREATE TABLE handrail_approvals (
    id text NOT NULL,
    caller text NOT NULL,
    tool text NOT NULL,
    fingerprint text NOT NULL,
    arguments text NOT NULL,
    state text NOT NULL,
    holder text,
    created double precision NOT NULL,
    expires double precision NOT NULL
);
CREATE TABLE handrail_claims (
    id text NOT NULL,
    caller text NOT NULL,
    tool text NOT NULL,
    key text NOT NULL,
    fingerprint text NOT NULL,
    holder text NOT NULL,
    state text NOT NULL,
    result text,
    created double precision NOT NULL,
    updated double precision NOT NULL
);
CREATE TABLE handrail_migrations (
    version integer NOT NULL
);
INSERT INTO handrail_approvals VALUES ('9d1ace5b37cafb512b3c822e', '', 'refund', '3c36199e451410f346ee9a874bcb8ab2e6738e3193f988643e3d74675f7eb661', '{"cents": 100}', 'pending', NULL, 1798355378.3685925, 2798355378.3685923);
INSERT INTO handrail_approvals VALUES ('7dc0863792595b926e5599fa', '', 'refund', '4d58238e110d5cb4cb000a299e5ebbb805e391b747438853f93e276f7f75c5d9', '{"cents": 200}', 'approved', NULL, 1798355378.3837004, 2798355378.3837004);
INSERT INTO handrail_approvals VALUES ('3250b2f9ceae76fe1a8f1f79', '', 'refund', 'f7c76dde8eba8d4d7d8db489faa5b9b14f7a8c24f36c431627f44bfac09b12f2', '{"cents": 300}', 'denied', NULL, 1798355378.3923779, 2798355378.392378);
INSERT INTO handrail_claims VALUES ('06e530aa2c69df551e5bce14d9035939', '', 'refund', '"8b04631c37690fd923caaef5/0"', 'f9b1fd8a657e2953ac20e26918d41ae0c8cb35951360a7c5233e489fcc4b14a0', 'fb305add4fa09784883f9ece', 'done', '{"success": true, "data": "refunded 1", "error": null, "meta": {"id": "85eec6f382981080241ec0d6", "attempts": 1, "elapsed_ms": 3.118, "repairs": []}}', 1798355378.3631868, 1798355378.364403);
INSERT INTO handrail_claims VALUES ('23c90c311ac60815cc1198a9de8f4d65', '', 'refund', '"f78ded289628c7fc23c984bf/0"', 'd62a4f069f55803d011f492f870993389a2d566eb58af6d65858aff5a2a7966d', 'eb701a5c7762270b9821c8b2', 'unknown', '{"success": false, "data": null, "error": {"category": "tool_error", "message": "refund failed. It may or may not have had an effect.", "executed": "unknown", "retryable": false, "faults": []}, "meta": {"id": "be042b4c28bf9e63f13f1aa6", "attempts": 1, "elapsed_ms": 1.4895, "repairs": []}}', 1798355378.3964612, 1798355378.3972);
INSERT INTO handrail_claims VALUES ('bb01e951cddb43b0a37c3af9285cad1a', '', 'refund', '"afe10681683fea0080d8654b/0"', '7283a0ca6b73fe1ef703865dd2d5eddc3fce00ceb485a5b9d9bdfed0217a82cf', '13929da195e5a5e3d46aacf3', 'running', NULL, 1798355378.405938, 1798355378.405938);
INSERT INTO handrail_migrations VALUES (1);
ALTER TABLE ONLY handrail_approvals
    ADD CONSTRAINT handrail_approvals_pkey PRIMARY KEY (id);
ALTER TABLE ONLY handrail_claims
    ADD CONSTRAINT handrail_claims_pkey PRIMARY KEY (id);
ALTER TABLE ONLY handrail_migrations
    ADD CONSTRAINT handrail_migrations_pkey PRIMARY KEY (version);
CREATE UNIQUE INDEX handrail_open_approvals ON handrail_approvals USING btree (caller, tool, fingerprint) WHERE (state = ANY (ARRAY['pending'::text, 'approved'::text, 'denied'::text]));
