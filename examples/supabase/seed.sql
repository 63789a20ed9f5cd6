-- Two fictional users. Both are in Launch, and only the second is in Finance.

INSERT INTO projects VALUES (1, 'Handbook', true), (2, 'Launch', false), (3, 'Finance', false);
INSERT INTO members VALUES
    ('11111111-1111-1111-1111-111111111111', 2),
    ('22222222-2222-2222-2222-222222222222', 2),
    ('22222222-2222-2222-2222-222222222222', 3);
INSERT INTO pages VALUES
    (1, 1, '22222222-2222-2222-2222-222222222222', false, 'Travel', 'Trains come out of your team''s budget.'),
    (2, 2, '22222222-2222-2222-2222-222222222222', false, 'Plan', 'The budget covers one launch video.'),
    (3, 2, '11111111-1111-1111-1111-111111111111', true, 'Ideas', 'Ask for a larger budget.'),
    (4, 3, '22222222-2222-2222-2222-222222222222', false, 'Salaries', 'The budget for raises is fixed.');
