CREATE TABLE handrail_approvals (
    id text NOT NULL,
    caller text NOT NULL,
    tool text NOT NULL,
    fingerprint text NOT NULL,
    arguments text NOT NULL,
    state text NOT NULL,
    holder text,
    created double precision NOT NULL,
    expires double precision NOT NULL,
    validated text,
    conversation text,
    server text,
    description text,
    input_schema text,
    why text,
    edit text,
    answer text,
    decided_by text,
    reason text,
    awaited integer DEFAULT 1 NOT NULL,
    claim text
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
    updated double precision NOT NULL,
    validated text,
    edited text,
    alias text,
    server text,
    named_key text,
    conversation text,
    run text,
    locks integer DEFAULT 0 NOT NULL,
    holds text
);
CREATE TABLE handrail_conversations (
    caller text NOT NULL,
    id text NOT NULL,
    revision bigint NOT NULL,
    updated double precision NOT NULL,
    pruned double precision
);
CREATE TABLE handrail_decisions (
    "time" double precision NOT NULL,
    action text NOT NULL,
    decided_by text,
    reason text,
    tool text NOT NULL,
    caller text NOT NULL,
    conversation text NOT NULL,
    server text NOT NULL,
    id text NOT NULL,
    arguments text,
    edit text,
    executed text
);
CREATE TABLE handrail_entries (
    caller text NOT NULL,
    conversation text NOT NULL,
    holder text NOT NULL,
    "position" bigint NOT NULL,
    revision bigint NOT NULL,
    id text NOT NULL,
    tool text,
    content text NOT NULL,
    state text NOT NULL,
    data text,
    created double precision NOT NULL
);
CREATE TABLE handrail_migrations (
    version integer NOT NULL
);
CREATE TABLE handrail_waits (
    id text NOT NULL,
    request text,
    key text,
    pauses integer NOT NULL,
    updated double precision NOT NULL
);
INSERT INTO handrail_approvals VALUES ('b61af7c046ed613f9f37fc40', '', 'refund', '3c36199e451410f346ee9a874bcb8ab2e6738e3193f988643e3d74675f7eb661', '{"cents": 100}', 'pending', NULL, 1798355379.8195233, 2798355379.8195233, '5ea9f4fb17e4560cb57bd6a052b0d9cb8375fe54083c3d90f3daa1aadf0430c9', '', '', '""', '{"properties": {"cents": {"type": "integer"}}, "required": ["cents"], "type": "object", "additionalProperties": false}', '[]', NULL, NULL, NULL, NULL, 1, NULL);
INSERT INTO handrail_approvals VALUES ('a3417dd265e0a3b0eab29044', '', 'refund', '4d58238e110d5cb4cb000a299e5ebbb805e391b747438853f93e276f7f75c5d9', '{"cents": 200}', 'approved', NULL, 1798355379.8272927, 2798355379.8272924, '67e3c0c88448fe569460fb56acefae8d8d750bed513918ac5fa54ab74ca4e352', '', '', '""', '{"properties": {"cents": {"type": "integer"}}, "required": ["cents"], "type": "object", "additionalProperties": false}', '[]', NULL, 'approved', NULL, NULL, 1, NULL);
INSERT INTO handrail_approvals VALUES ('31ab7e2777c686aa39563101', '', 'refund', 'f7c76dde8eba8d4d7d8db489faa5b9b14f7a8c24f36c431627f44bfac09b12f2', '{"cents": 300}', 'denied', NULL, 1798355379.8369339, 2798355379.836934, '86a7fee4efd43c177f28a06ed293d1b8ca407affcf289c1ab574d36318983b07', '', '', '""', '{"properties": {"cents": {"type": "integer"}}, "required": ["cents"], "type": "object", "additionalProperties": false}', '[]', NULL, 'denied', NULL, NULL, 1, NULL);
INSERT INTO handrail_approvals VALUES ('684d3ebbee112964e7400d02', '', 'refund', '86b02af2a4d106a7d47d2c1497b6b17162840f51b03a0ffdeffd83a725ed44dd', '{"cents": 400}', 'approved', NULL, 1798355379.8836954, 2798355379.8836956, 'cef3da504780608d4fad69023359b28879d94c19844eadbce90d146ca631ff85', 'ticket', '', '""', '{"properties": {"cents": {"type": "integer"}}, "required": ["cents"], "type": "object", "additionalProperties": false}', '[]', '{"cents": 40}', 'approved', 'ana', '"Less."', 0, NULL);
INSERT INTO handrail_claims VALUES ('b87991e56444a3d89e4ec0b90759f1a1', '', 'refund', '"8feb791d6356971e785479d9/0"', 'f9b1fd8a657e2953ac20e26918d41ae0c8cb35951360a7c5233e489fcc4b14a0', '5b3e5e01dbaed11d097f3bf1', 'done', '{"success": true, "data": "refunded 1", "error": null, "meta": {"id": "a5fa35a0590ee06310f211d2", "attempts": 1, "elapsed_ms": 9.0929, "repairs": []}, "value": "plain"}', 1798355379.811425, 1798355379.8130372, 'cfd0cd853de7dcfa2acac54b072790c61ce7996b100621ed4c57dcfb68a5a2b2', NULL, '0fd575affacb888c5d2db5352ccf1687', '', NULL, NULL, '8feb791d6356971e785479d9', 0, NULL);
INSERT INTO handrail_claims VALUES ('05e0aeba1d143a3f5f8edbeb80db7452', '', 'refund', '"2d0d8e11a23b6c709b6e34eb/0"', 'd62a4f069f55803d011f492f870993389a2d566eb58af6d65858aff5a2a7966d', '10fc6314bfe3b32574b2c2d5', 'unknown', '{"success": false, "data": null, "error": {"category": "tool_error", "message": "refund failed. It may or may not have had an effect.", "executed": "unknown", "retryable": false, "faults": []}, "meta": {"id": "b8e4a7f1efe090486c1b2d1d", "attempts": 1, "elapsed_ms": 1.8495, "repairs": []}}', 1798355379.839836, 1798355379.8406453, '595c5ac676796d47b4cbf9adadc3cc1f6113abccb3ce5fd31f46f0cf20945fdc', NULL, 'd2a71040c5d8b9de1daab560fee432a2', '', NULL, NULL, '2d0d8e11a23b6c709b6e34eb', 1, NULL);
INSERT INTO handrail_claims VALUES ('86df8016197353e69be6d59ea6cf87e9', '', 'refund', '"b05ab9550e3ddf7fd24eaf1d/0"', '01e5bf659968770caeee2d819d29e673b0531b3d131dec3c052a16413f0bdaa2', 'bff4d2a80e847a9bb91f7edc', 'done', '{"success": true, "data": "refunded 3", "error": null, "meta": {"id": "fe30dc9707104d42cf848c23", "attempts": 1, "elapsed_ms": 12.8121, "repairs": []}, "value": "plain"}', 1798355379.8633695, 1798355379.8649952, 'a8cae9983789b14500803591be0bf9c9bcf6bee59b5d42218b43f427c0670a39', NULL, '9905c57ca0d66158573eff57763e7c7a', '', NULL, 'ticket', 'b05ab9550e3ddf7fd24eaf1d', 0, NULL);
INSERT INTO handrail_claims VALUES ('5d4c18d3a6460132315f89f6d7415e82', '', 'refund', '"9a8db6de9e548ed4f2687ac2/0"', '7283a0ca6b73fe1ef703865dd2d5eddc3fce00ceb485a5b9d9bdfed0217a82cf', '16c1eec946e2eb3d3fe7db9b', 'running', NULL, 1798355379.892286, 1798355379.892286, 'cbafea7937e3b75539b353f8eec113ac05598bf7fcb0b2aaca8c47f829ea4f8e', NULL, 'b9628b18a4cdd32eda7cdfe3b927a670', '', NULL, NULL, '9a8db6de9e548ed4f2687ac2', 1, NULL);
INSERT INTO handrail_conversations VALUES ('', 'ticket', 3, 1798355379.8650641, NULL);
INSERT INTO handrail_decisions VALUES (1798355379.8438375, 'approve', NULL, NULL, 'refund', '', '', '', 'a3417dd265e0a3b0eab29044', '{"cents": 200}', NULL, NULL);
INSERT INTO handrail_decisions VALUES (1798355379.8489256, 'deny', NULL, NULL, 'refund', '', '', '', '31ab7e2777c686aa39563101', '{"cents": 300}', NULL, NULL);
INSERT INTO handrail_decisions VALUES (1798355379.8897421, 'approve', 'ana', '"Less."', 'refund', '', 'ticket', '', '684d3ebbee112964e7400d02', '{"cents": 400}', '{"cents": 40}', NULL);
INSERT INTO handrail_entries VALUES ('', 'ticket', '19eb5f0224d13f77eee1138e576779d7', 1, 1, '19eb5f0224d13f77eee1138e576779d7', NULL, '"Refund 3."', 'said', NULL, 1798355379.8498154);
INSERT INTO handrail_entries VALUES ('', 'ticket', 'bff4d2a80e847a9bb91f7edc', 2, 3, '86df8016197353e69be6d59ea6cf87e9', 'refund', '{"cents": 3}', 'succeeded', '"refunded 3"', 1798355379.863456);
INSERT INTO handrail_migrations VALUES (1);
INSERT INTO handrail_migrations VALUES (2);
ALTER TABLE ONLY handrail_approvals
    ADD CONSTRAINT handrail_approvals_pkey PRIMARY KEY (id);
ALTER TABLE ONLY handrail_claims
    ADD CONSTRAINT handrail_claims_pkey PRIMARY KEY (id);
ALTER TABLE ONLY handrail_conversations
    ADD CONSTRAINT handrail_conversations_pkey PRIMARY KEY (caller, id);
ALTER TABLE ONLY handrail_entries
    ADD CONSTRAINT handrail_entries_pkey PRIMARY KEY (caller, conversation, holder);
ALTER TABLE ONLY handrail_migrations
    ADD CONSTRAINT handrail_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY handrail_waits
    ADD CONSTRAINT handrail_waits_pkey PRIMARY KEY (id);
CREATE INDEX handrail_approvals_by_claim ON handrail_approvals USING btree (claim) WHERE (claim IS NOT NULL);
CREATE INDEX handrail_claims_by_alias ON handrail_claims USING btree (alias) WHERE (alias IS NOT NULL);
CREATE INDEX handrail_claims_by_holds ON handrail_claims USING btree (holds) WHERE (holds IS NOT NULL);
CREATE INDEX handrail_claims_by_named_key ON handrail_claims USING btree (named_key) WHERE (named_key IS NOT NULL);
CREATE INDEX handrail_decisions_by_caller ON handrail_decisions USING btree (caller, "time", id, action);
CREATE INDEX handrail_decisions_by_conversation ON handrail_decisions USING btree (conversation, "time");
CREATE INDEX handrail_decisions_by_id ON handrail_decisions USING btree (id);
CREATE INDEX handrail_decisions_by_time ON handrail_decisions USING btree ("time", id, action);
CREATE INDEX handrail_entries_by_revision ON handrail_entries USING btree (caller, conversation, revision);
CREATE INDEX handrail_locks_by_conversation ON handrail_claims USING btree (conversation, tool) WHERE ((locks = 1) AND (conversation IS NOT NULL));
CREATE INDEX handrail_locks_by_run ON handrail_claims USING btree (run, tool) WHERE ((locks = 1) AND (run IS NOT NULL));
CREATE INDEX handrail_open_by_fingerprint ON handrail_approvals USING btree (fingerprint) WHERE (state = ANY (ARRAY['pending'::text, 'approved'::text, 'denied'::text]));
CREATE INDEX handrail_open_by_validated ON handrail_approvals USING btree (validated) WHERE (state = ANY (ARRAY['pending'::text, 'approved'::text, 'denied'::text]));
CREATE INDEX handrail_pending_approvals ON handrail_approvals USING btree (created, id, expires, tool, caller) WHERE (state = 'pending'::text);
CREATE INDEX handrail_unsettled_claims ON handrail_claims USING btree (created, id) WHERE (state <> 'done'::text);
