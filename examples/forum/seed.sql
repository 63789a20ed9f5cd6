INSERT INTO users VALUES (1, 'ada'), (2, 'bo'), (3, 'cy');
INSERT INTO group_members VALUES (3, 'staff');

INSERT INTO categories VALUES
    (1, 'guides', 'Guides', NULL, 'high'),
    (2, 'support', 'Support', NULL, 'normal'),
    (3, 'lounge', 'Lounge', NULL, 'low'),
    (4, 'staff', 'Staff', 'staff', 'normal'),
    (5, 'sandbox', 'Sandbox', NULL, 'ignore');

INSERT INTO topics VALUES
    (1, 1, 'Nightly backup', 900, 0, false),
    (2, 2, 'Failed backup', 120, 1, true),
    (3, 3, 'Oldest backup', 40, 0, false),
    (4, 4, 'Server move', 8, 0, false),
    (5, NULL, 'Your account', 2, 1, false),
    (6, 5, 'Test backup', 1, 0, false);

INSERT INTO participants VALUES (1, 5), (3, 5);
INSERT INTO topic_tags VALUES (1, 'postgres'), (1, 'cron'), (2, 'postgres'), (2, 'docker'), (4, 'hosting');

INSERT INTO posts VALUES
    (1, 1, 3, 'Schedule a **backup** with cron, and keep seven.', 12, '2026-03-01 09:00Z'),
    (2, 2, 1, 'My backup stops when the container restarts.', 1, '2026-03-04 23:30Z'),
    (3, 2, 2, 'Write the backup to a volume that outlives it.', 7, '2026-03-05 10:00Z'),
    (4, 3, 2, 'I found a backup on a tape from 1994.', 30, '2026-03-06 18:00Z'),
    (5, 4, 3, 'Take a backup before we switch hosts.', 2, '2026-03-07 08:00Z'),
    (6, 5, 1, 'Could you restore my drafts from a backup?', 0, '2026-03-08 12:00Z'),
    (7, 5, 3, 'They are back.', 1, '2026-03-08 13:00Z'),
    (8, 6, 2, 'backup backup backup', 0, '2026-03-09 07:00Z');

INSERT INTO bookmarks VALUES (1, 3), (1, 5), (2, 1);
INSERT INTO read_markers VALUES (1, 1, '2026-03-02Z'), (1, 2, '2026-03-05Z'), (1, 5, '2026-03-09Z');
