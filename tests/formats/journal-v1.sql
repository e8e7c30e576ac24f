CREATE TABLE handrail_approvals (
            id TEXT PRIMARY KEY,
            caller TEXT NOT NULL,
            tool TEXT NOT NULL,
            fingerprint TEXT NOT NULL,
            arguments TEXT NOT NULL,
            state TEXT NOT NULL,
            holder TEXT,
            created DOUBLE PRECISION NOT NULL,
            expires DOUBLE PRECISION NOT NULL
        );
INSERT INTO "handrail_approvals" VALUES('306cfaff22714a295f42becc','ana','pay','0780491803d7a0848aa262e346d8b1a3d7cfa31fe7655948de034ec7c10f84d0','{"amount": 500, "fail": false}','approved',NULL,1.79822572876596522336e+09,2.79822572876596546167e+09);
CREATE TABLE handrail_claims (
            id TEXT PRIMARY KEY,
            caller TEXT NOT NULL,
            tool TEXT NOT NULL,
            key TEXT NOT NULL,
            fingerprint TEXT NOT NULL,
            holder TEXT NOT NULL,
            state TEXT NOT NULL,
            result TEXT,
            created DOUBLE PRECISION NOT NULL,
            updated DOUBLE PRECISION NOT NULL
        );
INSERT INTO "handrail_claims" VALUES('0c403377e6f13d3e0bde403e0e95cdf3','ana','pay','"done"','fb6632bd6651ff35747457d7d6aab3f5d91ff8521f5a79f7382c412da5ef081b','3222eb5b149beeecaa4c3e58','done','{"success": true, "data": 7, "error": null, "meta": {"id": "8454373b0cdcf4fdcae16f12", "attempts": 1, "elapsed_ms": 32.913, "repairs": []}}',1.79822572867007732396e+09,1.79822572869411396977e+09);
INSERT INTO "handrail_claims" VALUES('08560bbaab1e83f4bcdc320df665a369','ana','pay','"failed"','8f368cf8ea5ee799673942b99a77375e53d42df26dd48415385612db04fc3097','3ed11ca6e15335672e841fe4','unknown','{"success": false, "data": null, "error": {"category": "tool_error", "message": "pay failed. It may or may not have had an effect.", "executed": "unknown", "retryable": false, "faults": []}, "meta": {"id": "54da36f77378b868e464e2ff", "attempts": 1, "elapsed_ms": 19.8751, "repairs": []}}',1.79822572872249603266e+09,1.79822572874198627476e+09);
CREATE TABLE handrail_migrations (version INTEGER PRIMARY KEY);
INSERT INTO "handrail_migrations" VALUES(1);
CREATE UNIQUE INDEX handrail_open_approvals
            ON handrail_approvals (caller, tool, fingerprint)
            WHERE state IN ('pending', 'approved', 'denied');
