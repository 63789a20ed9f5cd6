CREATE TABLE users (id int PRIMARY KEY, name text NOT NULL UNIQUE);

CREATE TABLE group_members (
    user_id int REFERENCES users,
    group_name text,
    PRIMARY KEY (user_id, group_name)
);

CREATE TABLE categories (
    id int PRIMARY KEY,
    slug text NOT NULL UNIQUE,
    name text NOT NULL,
    reader_group text,  -- NULL if it is public
    priority text NOT NULL DEFAULT 'normal' CHECK (priority IN ('ignore', 'low', 'normal', 'high'))
);
CREATE INDEX ON categories (reader_group);

CREATE TABLE topics (
    id int PRIMARY KEY,
    category_id int REFERENCES categories,  -- NULL for a private message
    title text NOT NULL,
    views int NOT NULL DEFAULT 0,
    reply_count int NOT NULL DEFAULT 0,
    is_closed bool NOT NULL DEFAULT false
);
CREATE INDEX ON topics (category_id);

-- The users who may read a private message.
CREATE TABLE participants (
    user_id int REFERENCES users,
    topic_id int REFERENCES topics ON DELETE CASCADE,
    PRIMARY KEY (user_id, topic_id)
);

CREATE TABLE topic_tags (
    topic_id int REFERENCES topics ON DELETE CASCADE,
    tag text,
    PRIMARY KEY (topic_id, tag)
);
CREATE INDEX ON topic_tags (tag text_pattern_ops);

CREATE TABLE posts (
    id int PRIMARY KEY,
    topic_id int NOT NULL REFERENCES topics ON DELETE CASCADE,
    author_id int NOT NULL REFERENCES users,
    body text NOT NULL,
    likes int NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL DEFAULT now(),
    deleted_at timestamptz
);
CREATE INDEX ON posts (topic_id);

CREATE TABLE bookmarks (
    user_id int REFERENCES users,
    post_id int REFERENCES posts ON DELETE CASCADE,
    PRIMARY KEY (user_id, post_id)
);

CREATE TABLE read_markers (
    user_id int REFERENCES users,
    topic_id int REFERENCES topics ON DELETE CASCADE,
    read_at timestamptz NOT NULL,
    PRIMARY KEY (user_id, topic_id)
);
