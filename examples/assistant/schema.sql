-- An AI assistant's records, with a little fictional data. Users 1 and 2 share workspace 1.

CREATE TABLE workspace_members (
    user_id bigint, workspace_id bigint, is_editor boolean NOT NULL DEFAULT false,
    PRIMARY KEY (user_id, workspace_id)
);

CREATE TABLE conversations (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, user_id bigint NOT NULL, title text NOT NULL,
    deleted_at timestamptz
);
CREATE TABLE turns (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    conversation_id bigint NOT NULL REFERENCES conversations ON DELETE CASCADE,
    body text NOT NULL, created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON turns (conversation_id);

CREATE TABLE history (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, user_id bigint NOT NULL, entry text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE graph_nodes (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, workspace_id bigint NOT NULL, label text NOT NULL,
    aliases text[] NOT NULL DEFAULT '{}', summary text
);

CREATE TABLE drafts (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, workspace_id bigint NOT NULL,
    author_id bigint NOT NULL, headline text NOT NULL, body text
);

CREATE TABLE documents (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, workspace_id bigint NOT NULL, title text NOT NULL,
    markdown text, licence text
);

CREATE TABLE audit_records (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, user_id bigint, action text NOT NULL
);

INSERT INTO workspace_members VALUES (1, 1, true), (2, 1, false), (3, 2, true);
INSERT INTO conversations (user_id, title) VALUES (1, 'Planning the coast issue'), (2, 'Weekend ideas');
INSERT INTO turns (conversation_id, body) VALUES
    (1, 'Which lighthouse on the north coast is the oldest?'),
    (1, 'The lighthouse at Gull Point, first lit in 1791.'),
    (2, 'Can one sleep in a lighthouse?');
INSERT INTO history (user_id, entry) VALUES (1, 'Exported the lighthouse map'), (3, 'Asked about a lighthouse');
INSERT INTO graph_nodes (workspace_id, label, aliases, summary) VALUES
    (1, 'Gull Point lighthouse', '{"the Old Gull"}', 'A stone tower, automated in 1974.');
INSERT INTO drafts (workspace_id, author_id, headline, body) VALUES
    (1, 1, 'The last keeper', 'For thirty years she climbed the lighthouse at dusk.');
INSERT INTO documents (workspace_id, title, licence, markdown) VALUES
    (1, 'Coastal survey', NULL, E'## Lights\n\nEach lighthouse is inspected in spring.\n\n## Erosion\n\nThe cliffs retreat by a metre a year as storms wash away the clay at their foot.'),
    (1, 'A bought archive', 'archive', 'Photographs of every lighthouse, with their makers'' notes.');
INSERT INTO audit_records (user_id, action) VALUES (1, 'opened the lighthouse file');
