module tenon-client

go 1.22
