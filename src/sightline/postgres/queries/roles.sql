-- Reading as the application's role, under row-level security: see roles.py and pre_request.py.

-- name: set_role
-- The settings last until the transaction ends. Supabase's functions read the older per-claim settings
-- first, so those are set too. As in PostgREST, the `role` claim always names the current role.
SELECT set_config('request.jwt.claims', claims::text, true),
       set_config('request.jwt.claim', claims::text, true),
       set_config('request.jwt.claim.sub', coalesce(claims ->> 'sub', ''), true),
       set_config('request.jwt.claim.email', coalesce(claims ->> 'email', ''), true),
       set_config('request.jwt.claim.role', claims ->> 'role', true),
       set_config('row_security', 'on', true),
       set_config('role', pg_get_userbyid(quote_ident(:role)::regrole), true)
FROM (SELECT :claims || jsonb_build_object('role', :role::text)) token(claims)

-- name: reset_role
SELECT set_config('role', NULL, true),
       set_config('row_security', 'off', true),
       set_config('request.jwt.claims', '', true),
       set_config('request.jwt.claim', '', true),
       set_config('request.jwt.claim.sub', '', true),
       set_config('request.jwt.claim.email', '', true),
       set_config('request.jwt.claim.role', '', true)

-- name: set_request
-- The request settings that PostgREST provides to a pre-request function. GET means read-only.
SELECT set_config('request.method', 'GET', true),
       set_config('request.path', '/sightline', true),
       set_config('request.headers', '{}', true),
       set_config('request.cookies', '{}', true)

-- name: list_pre_request_functions
-- PostgREST reads the settings of its login role, which is a member of :role. A setting for this
-- database overrides one for all databases, and an empty value disables the function.
SELECT DISTINCT function_name
FROM (
    SELECT DISTINCT ON (setrole) substr(setting, strpos(setting, '=') + 1) AS function_name
    FROM pg_db_role_setting, unnest(setconfig) setting
    WHERE starts_with(setting, 'pgrst.db_pre_request=')
      AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
      AND setrole <> 0 AND pg_has_role(setrole, to_regrole(quote_ident(:role)), 'MEMBER')
    ORDER BY setrole, setdatabase DESC
) configured
WHERE function_name <> '' ORDER BY 1

-- name: get_role_attributes
SELECT rolsuper, rolbypassrls, session_user FROM pg_roles WHERE rolname::text = :role

-- name: find_relations_in_sql
-- The relations whose name is a substring of :sql.
SELECT c.oid, c.relname, n.nspname, pg_table_is_visible(c.oid)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
  AND strpos(lower(:sql COLLATE "C"), lower(replace(c.relname, '"', '""'))) > 0

-- name: list_probed_relations
-- The relations that the temporary view sightline_probe references.
SELECT DISTINCT d.refobjid
FROM pg_rewrite r JOIN pg_depend d ON (d.classid, d.objid) = ('pg_rewrite'::regclass, r.oid)
WHERE r.ev_class = 'pg_temp.sightline_probe'::regclass
  AND d.refclassid = 'pg_class'::regclass AND d.refobjid <> r.ev_class

-- name: list_reachable_relations
-- The tables that :relation_oids are or read, each with the view that reads it, if any.
WITH RECURSIVE reachable(oid, via) AS (
    SELECT unnest(:relation_oids::oid[]), 0::oid
    UNION
    SELECT d.refobjid, v.oid
    FROM reachable
    JOIN pg_class v ON v.oid = reachable.oid AND v.relkind = 'v'
    JOIN pg_rewrite r ON r.ev_class = v.oid AND r.ev_type = '1'
    JOIN pg_depend d ON (d.classid, d.objid) = ('pg_rewrite'::regclass, r.oid)
    WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid <> v.oid
)
SELECT n.nspname, c.relname, vn.nspname, v.relname
FROM reachable
JOIN pg_class c ON c.oid = reachable.oid AND c.relkind IN ('r', 'p', 'm', 'f')
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_class v ON v.oid = reachable.via
LEFT JOIN pg_namespace vn ON vn.oid = v.relnamespace
ORDER BY 1, 2, 3, 4

-- name: get_row_security
-- The fields of `RowSecurityStatus` for :relations, a JSON array of rows of list_reachable_relations.
-- Tables are matched by name, so one that a migration has replaced is still found.
SELECT format('%I.%I', reachable ->> 0, reachable ->> 1),
       c.relrowsecurity,
       c.relrowsecurity OR EXISTS (SELECT FROM pg_policy WHERE polrelid = c.oid),
       row_security_active(c.oid) AND current_user::text = :role,
       (
           SELECT format('%I.%I', reachable ->> 2, reachable ->> 3) FROM pg_class v
           WHERE v.relname = (reachable ->> 3)::name AND v.relkind = 'v'
             AND v.relnamespace = to_regnamespace(quote_ident(reachable ->> 2))
             AND NOT EXISTS (
                 SELECT FROM pg_options_to_table(v.reloptions)
                 WHERE CASE option_name WHEN 'security_invoker' THEN option_value::bool END
             )
       )
FROM jsonb_array_elements(:relations::jsonb) reachable,
LATERAL (
    SELECT oid, relrowsecurity FROM pg_class
    WHERE relname = (reachable ->> 1)::name
      AND relnamespace = to_regnamespace(quote_ident(reachable ->> 0))
    OFFSET 0
) c

-- name: list_probed_definers
-- The SECURITY DEFINER functions that sightline_probe calls, through any other views.
WITH RECURSIVE used(class, oid) AS (
    SELECT 'pg_class'::regclass::oid, 'pg_temp.sightline_probe'::regclass::oid
    UNION
    SELECT d.refclassid, d.refobjid
    FROM used
    JOIN pg_rewrite r ON (used.class, used.oid) = ('pg_class'::regclass, r.ev_class)
    JOIN pg_depend d ON (d.classid, d.objid) = ('pg_rewrite'::regclass, r.oid)
)
SELECT p.oid::regproc::text
FROM used JOIN pg_proc p ON (used.class, used.oid) = ('pg_proc'::regclass, p.oid)
WHERE p.prosecdef ORDER BY 1
