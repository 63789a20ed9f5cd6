-- A wiki. Its policies are the only definition of read access.

CREATE TABLE projects (
    id int PRIMARY KEY,
    name text NOT NULL,
    is_public bool NOT NULL DEFAULT false
);
CREATE TABLE members (
    user_id uuid,
    project_id int REFERENCES projects ON DELETE CASCADE,
    PRIMARY KEY (user_id, project_id)
);
CREATE TABLE pages (
    id int PRIMARY KEY,
    project_id int NOT NULL REFERENCES projects ON DELETE CASCADE,
    author_id uuid NOT NULL,
    is_draft bool NOT NULL DEFAULT false,
    title text NOT NULL,
    body text NOT NULL
);
CREATE INDEX ON pages (project_id);

GRANT SELECT ON projects, pages TO anon, authenticated;
GRANT SELECT ON members TO authenticated;
ALTER TABLE projects ENABLE ROW LEVEL SECURITY;
ALTER TABLE members ENABLE ROW LEVEL SECURITY;
ALTER TABLE pages ENABLE ROW LEVEL SECURITY;

CREATE POLICY "their own" ON members FOR SELECT TO authenticated
USING (user_id = (SELECT auth.uid()));

CREATE POLICY "public ones" ON projects FOR SELECT TO anon, authenticated
USING (is_public);
CREATE POLICY "joined ones" ON projects FOR SELECT TO authenticated
USING (id IN (SELECT project_id FROM members));
CREATE POLICY "all, for auditors" ON projects FOR SELECT TO authenticated
USING ((SELECT auth.jwt()) -> 'app_metadata' ->> 'auditor' = 'true');

CREATE POLICY "in their projects, with their own drafts" ON pages FOR SELECT TO anon, authenticated
USING (
    project_id IN (SELECT id FROM projects) AND (NOT is_draft OR author_id = (SELECT auth.uid()))
);
