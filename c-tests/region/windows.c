/* What is particular to Windows: Unreal's calls, prefixes, security, and what it cannot promise. */
#include "windows/calls.h"

#include <sddl.h>
#include <string.h>
#include <wchar.h>
#include <winternl.h>

#include "os_handles.h"
#include "shm.h"
#include "sources.h"

enum { DATA_SIZE = 10000 };

/* A user that is neither this one nor an administrator. */
#define STRANGER "S-1-5-21-1-2-3-4000"

typedef struct unreal_region {
    HANDLE section;
    void *data;
} unreal_region;

/* As in Unreal, a create reuses an existing section, and an open asks for every right. */
static unreal_region unreal_map(const char *name, size_t size, bool create) {
    unreal_region region;
    region.section = create ? CreateFileMappingW(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE, 0,
                                                 (DWORD)size, system_wide(name))
                            : OpenFileMappingW(FILE_MAP_ALL_ACCESS, FALSE, system_wide(name));
    CHECK_WINDOWS(region.section);
    CHECK_WINDOWS(region.data = MapViewOfFile(region.section, FILE_MAP_ALL_ACCESS, 0, 0, size));
    return region;
}

static void unreal_unmap(unreal_region region) {
    CHECK_WINDOWS(UnmapViewOfFile(region.data) && CloseHandle(region.section));
}

static void play_game(process trainer, void *name) {
    unreal_region region = unreal_map(name, DATA_SIZE, process_receive(trainer));
    pattern_fill(region.data, DATA_SIZE, 1);
    process_send(trainer, 0);
    process_receive(trainer);
    CHECK(pattern_holds(region.data, DATA_SIZE, 2));
    unreal_unmap(region);
}

static void share_with_game(shm_name name, bool game_is_first, bool both_create) {
    process game = shm_spawn(play_game, &name);
    uint32_t flags = both_create ? TENON_REGION_CREATE_OR_OPEN : 0;
    tenon_region_desc *desc =
        DESC(.name = name.text, .flags = flags, .dtype = INT32, SHAPE(DATA_SIZE / 4));
    tenon_region *region = game_is_first ? NULL : region_create(desc);
    process_send(game, game_is_first || both_create);
    process_receive(game);
    if (game_is_first)
        region = both_create ? region_create(desc) : region_open(desc);
    CHECK(pattern_holds(region_bytes(region), DATA_SIZE, 1));
    pattern_fill(region_bytes(region), DATA_SIZE, 2);
    CHECK_OK(tenon_region_release(region));

    // While the game alone holds it, it keeps its name, its origin and any type.
    CHECK_STATUS(region_try_create(DESC(.name = name.text, BYTES(1))), TENON_ERR_ALREADY_EXISTS);
    region = region_open(DESC(.name = name.text));
    tenon_region_info info = region_info(region);
    uint64_t page = shm_page_size();
    CHECK_EQ(info.is_foreign, game_is_first);
    CHECK_EQ(info.size, game_is_first ? (DATA_SIZE + page - 1) / page * page : DATA_SIZE);
    CHECK_EQ(info.element_size, game_is_first ? 1 : 4);
    CHECK_OK(tenon_region_release(region));
    process_send(game, 0);
    process_join(game);
    CHECK(shm_is_gone(&name));
}

static void share_every_way(shm_name name) {
    for (int way = 0; way < 4; way++)
        share_with_game(name, way / 2, way % 2);
}

static shm_name fresh_name_after(const char *start) {
    char text[128];
    shm_name unique = shm_fresh_name();
    snprintf(text, sizeof text, "%s%.38s", start, unique.text);
    return shm_named(text);
}

static void unreal_shares_by_a_braced_guid(void) {
    share_every_way(shm_fresh_name());
}

static void a_name_reaches_windows_as_unicode(void) {
    share_every_way(fresh_name_after("Poids \xc3\xa9 \xe9\x87\x8d \xf0\x9f\x8e\xae "));
}

/* Takes and watches a seat through two spellings of one name. */
static void check_same_region(const char *first, const char *second) {
    tenon_region *created = region_create(DESC(.name = first, BYTES(DATA_SIZE)));
    tenon_region *opened = region_open(DESC(.name = second));
    CHECK(strcmp(region_info(opened).name, second) == 0);
    tenon_seat *seat, *refused;
    tenon_peer_state state;
    CHECK_OK(tenon_region_take_seat(created, 0, 0, &seat));
    CHECK_STATUS(tenon_region_take_seat(opened, 0, 0, &refused), TENON_ERR_BUSY);
    CHECK_OK(tenon_region_get_seat_state(opened, 0, &state));
    CHECK_EQ(state, TENON_PEER_PRESENT);
    CHECK_OK(tenon_seat_release(seat));
    CHECK_OK(tenon_region_release(opened));
    CHECK_OK(tenon_region_release(created));
}

static void the_local_prefix_changes_nothing(void) {
    shm_name name = fresh_name_after("Local\\");
    check_same_region(name.text, name.text + strlen("Local\\"));
    check_same_region(name.text + strlen("Local\\"), name.text);
}

static void older_unreal_shares_by_a_global_name(void) {
    shm_name name = fresh_name_after("Global\\");
    if (region_try_create(DESC(.name = name.text, BYTES(1))) == TENON_ERR_PERMISSION_DENIED) {
        CHECK_MESSAGE("administrator");
        check_skip("only an administrator may create a global section");
    }
    share_every_way(name);
    check_same_region(name.text, name.text);
}

static void other_backslashes_are_refused(void) {
    const char *names[] = {"a\\b",          "\\a",       "Global\\",       "Local\\a\\b",
                           "Session\\1\\a", "global\\a", "Local\\.tenon.a"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const tenon_status bad = TENON_ERR_INVALID_ARGUMENT;
        CHECK_STATUS(region_try_create(DESC(.name = names[i], BYTES(1))), bad);
        CHECK_STATUS(region_try_open(DESC(.name = names[i])), bad);
        CHECK_STATUS(tenon_region_remove(names[i]), bad);
    }
}

static void the_name_of_another_kind_of_object_is_refused(void) {
    for (int is_mutex = 0; is_mutex < 2; is_mutex++) {
        shm_name name = shm_fresh_name();
        HANDLE other = is_mutex ? CreateMutexW(NULL, FALSE, system_wide(name.text))
                                : CreateEventW(NULL, FALSE, FALSE, system_wide(name.text));
        tenon_region_desc *desc = DESC(.name = name.text, BYTES(1));
        CHECK_STATUS(region_try_open(desc), TENON_ERR_MISMATCH);
        CHECK_STATUS(region_try_create(desc), TENON_ERR_ALREADY_EXISTS);
        desc->flags = TENON_REGION_CREATE_OR_OPEN;
        CHECK_STATUS(region_try_create(desc), TENON_ERR_MISMATCH);
        CHECK_WINDOWS(CloseHandle(other));
    }
}

static void only_the_committed_pages_of_a_reserved_section_are_given(void) {
    shm_name name = shm_fresh_name();
    HANDLE section = CreateFileMappingW(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE | SEC_RESERVE, 0,
                                        MIB, system_wide(name.text));
    void *data = MapViewOfFile(section, FILE_MAP_WRITE, 0, 0, 0);
    CHECK_STATUS(region_try_open(DESC(.name = name.text)), TENON_ERR_TIMEOUT);
    CHECK_WINDOWS(VirtualAlloc(data, 2 * shm_page_size(), MEM_COMMIT, PAGE_READWRITE));
    tenon_region *region = region_open(DESC(.name = name.text));
    CHECK_EQ(region_info(region).size, 2 * shm_page_size());
    CHECK_STATUS(region_try_open(DESC(.name = name.text, BYTES(MIB))), TENON_ERR_MISMATCH);
    CHECK_OK(tenon_region_release(region));
    unreal_unmap((unreal_region){section, data});
}

static void what_windows_cannot_promise_is_refused(void) {
    const struct {
        uint32_t flags, mode;
        const char *cause;
    } cases[] = {
        {TENON_REGION_PERSISTENT, 0, "persistent"},
        {TENON_REGION_UNLINK_ON_CLOSE, 0, "unlinked"},
        {TENON_REGION_SPARSE, 0, "commit limit"},
        {0, 0660, "group"},
    };
    shm_name name = shm_fresh_name();
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        tenon_region_desc *desc =
            DESC(.name = name.text, .flags = cases[i].flags, .mode = cases[i].mode, BYTES(1));
        CHECK_STATUS(region_try_create(desc), TENON_ERR_UNSUPPORTED);
        CHECK_MESSAGE(cases[i].cause);
        CHECK(shm_is_gone(&name));
    }
    CHECK_STATUS(tenon_region_remove(name.text), TENON_ERR_NOT_FOUND);
    tenon_region *region = region_create(DESC(.name = name.text, BYTES(1)));
    CHECK_STATUS(tenon_region_remove(name.text), TENON_ERR_UNSUPPORTED);
    CHECK_OK(region_try_open(DESC(.name = name.text)));
    CHECK_OK(tenon_region_release(region));
}

static void a_region_beyond_the_commit_limit_is_an_error(void) {
    shm_name name = shm_fresh_name();
    CHECK_STATUS(region_try_create(DESC(.name = name.text, BYTES(UINT64_C(1) << 55))),
                 TENON_ERR_OUT_OF_SPACE);
    CHECK_MESSAGE("bytes needed");
    CHECK_MESSAGE("commit limit");
    CHECK(shm_is_gone(&name));
}

static void a_region_has_256_sources_at_most(void) {
    tenon_region *region = region_create(DESC(BYTES(MIB)));
    tenon_source *sources[257];
    for (uint64_t i = 0; i < 257; i++) {
        tenon_region_source_desc part = {.struct_size = sizeof part, .offset = i * 64, .size = 64};
        CHECK_STATUS(tenon_source_create_region(region, &part, &sources[i]),
                     i < 256 ? TENON_OK : TENON_ERR_LIMIT_EXCEEDED);
    }
    for (int i = 0; i < 256; i++)
        CHECK_OK(tenon_source_release(sources[i]));
    CHECK_OK(tenon_region_release(region));
}

static bool may_open(const shm_name *name, DWORD rights) {
    HANDLE section = OpenFileMappingW(rights, FALSE, system_wide(name->text));
    CHECK_WINDOWS(section ? CloseHandle(section) : GetLastError() == ERROR_ACCESS_DENIED);
    return section != NULL;
}

static void other_libraries_are_denied_an_unpublished_region(void) {
    shm_name name = shm_fresh_name();
    tenon_region *region =
        region_create(DESC(.name = name.text, .flags = TENON_REGION_UNPUBLISHED, BYTES(DATA_SIZE)));
    CHECK(!may_open(&name, FILE_MAP_READ) && !may_open(&name, FILE_MAP_ALL_ACCESS));
    CHECK_OK(tenon_region_publish(region));
    CHECK(may_open(&name, FILE_MAP_ALL_ACCESS));
    CHECK_OK(tenon_region_release(region));
}

static void create_slowly(process parent, void *name) {
    process_receive(parent);
    region_create(DESC(.name = name, .flags = TENON_REGION_PREFAULT, BYTES(64 * MIB)));
    process_idle();
}

static void a_half_made_region_is_never_opened_though_another_library_holds_it(void) {
    uint64_t start = process_now_ns();
    for (tenon_status status = TENON_OK; status == TENON_OK;) {
        shm_name name = shm_fresh_name();
        process creator = shm_spawn(create_slowly, &name);
        process_send(creator, 0);
        HANDLE section;
        while (!(section = OpenFileMappingW(FILE_MAP_ALL_ACCESS, FALSE, system_wide(name.text)))) {
            CHECK_EQ(GetLastError(), ERROR_FILE_NOT_FOUND);
            CHECK(process_now_ns() - start < LONG_TIMEOUT);
        }
        process_stop(creator);
        status = region_try_open(DESC(.name = name.text));
        CHECK(status == TENON_OK || status == TENON_ERR_NOT_FOUND);
        process_kill(creator);
        CHECK_STATUS(region_try_open(DESC(.name = name.text)), status);
        CHECK_WINDOWS(CloseHandle(section));
        CHECK(shm_is_gone(&name));
    }
}

/* Checks that the owner is this user and has every right, and gives the rights of everyone else. */
static DWORD others_rights(const shm_name *name) {
    uint64_t descriptor[128], token[32];
    HANDLE section = OpenFileMappingW(READ_CONTROL, FALSE, system_wide(name->text));
    DWORD size, rights = 0, parts = OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION;
    CHECK_WINDOWS(GetKernelObjectSecurity(section, parts, descriptor, sizeof descriptor, &size));
    CHECK_WINDOWS(CloseHandle(section));
    HANDLE own_token;
    CHECK_WINDOWS(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &own_token));
    CHECK_WINDOWS(GetTokenInformation(own_token, TokenUser, token, sizeof token, &size));
    CHECK_WINDOWS(CloseHandle(own_token));
    TOKEN_USER user;
    memcpy(&user, token, sizeof user);
    PSID owner;
    PACL rules;
    BOOL is_present, is_default;
    CHECK_WINDOWS(GetSecurityDescriptorOwner(descriptor, &owner, &is_default));
    CHECK_WINDOWS(GetSecurityDescriptorDacl(descriptor, &is_present, &rules, &is_default));
    CHECK(EqualSid(owner, user.User.Sid) && is_present && rules);
    for (void *entry; rules->AceCount > 0; DeleteAce(rules, 0)) {
        CHECK_WINDOWS(GetAce(rules, 0, &entry));
        ACCESS_ALLOWED_ACE *grant = entry;
        if (EqualSid(&grant->SidStart, owner))
            CHECK_EQ(grant->Mask, SECTION_ALL_ACCESS);
        else
            rights |= grant->Mask;
    }
    return rights;
}

static void the_mode_says_what_other_users_may_do(void) {
    const DWORD cases[][2] = {{0, 0},
                              {0644, READ_CONTROL | SECTION_QUERY | SECTION_MAP_READ},
                              {0666, SECTION_ALL_ACCESS}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        shm_name name = shm_fresh_name();
        tenon_region *region =
            region_create(DESC(.name = name.text, .mode = cases[i][0], BYTES(1)));
        CHECK_EQ(others_rights(&name), cases[i][1]);
        tenon_region_desc *join =
            DESC(.name = name.text, .flags = TENON_REGION_CREATE_OR_OPEN, BYTES(1));
        CHECK_STATUS(region_try_create(join), i ? TENON_ERR_PERMISSION_DENIED : TENON_OK);
        join->mode = cases[i][0];
        CHECK_OK(region_try_create(join));
        CHECK_OK(tenon_region_release(region));
    }
}

/* Returns NULL if this process may not give a section that descriptor. */
static HANDLE create_secured(const shm_name *name, const char *descriptor) {
    SECURITY_ATTRIBUTES security = {.nLength = sizeof security};
    CHECK_WINDOWS(ConvertStringSecurityDescriptorToSecurityDescriptorA(
        descriptor, SDDL_REVISION_1, &security.lpSecurityDescriptor, NULL));
    HANDLE section = CreateFileMappingW(INVALID_HANDLE_VALUE, &security, PAGE_READWRITE, 0,
                                        DATA_SIZE, system_wide(name->text));
    CHECK_WINDOWS(section || GetLastError() == ERROR_INVALID_OWNER);
    LocalFree(security.lpSecurityDescriptor);
    return section;
}

static void a_name_that_another_user_took_is_refused(void) {
    shm_name name = shm_fresh_name();
    HANDLE section = create_secured(&name, "O:" STRANGER "D:(A;;0xf001f;;;WD)");
    if (!section)
        check_skip("this process may not make another user an object's owner");
    tenon_region_desc *desc = DESC(.name = name.text, BYTES(1));
    CHECK_STATUS(region_try_create(desc), TENON_ERR_ALREADY_EXISTS);
    CHECK_STATUS(region_try_open(desc), TENON_ERR_PERMISSION_DENIED);
    CHECK_MESSAGE(STRANGER);
    desc->flags = TENON_REGION_ANY_OWNER;
    CHECK_OK(region_try_open(desc));
    desc->flags = TENON_REGION_CREATE_OR_OPEN, desc->mode = 0666;
    CHECK_STATUS(region_try_create(desc), TENON_ERR_PERMISSION_DENIED);
    desc->flags |= TENON_REGION_ANY_OWNER;
    CHECK_OK(region_try_create(desc));
    CHECK_WINDOWS(CloseHandle(section));
}

static void a_section_that_allows_only_reading_is_only_read(void) {
    shm_name name = shm_fresh_name();
    HANDLE section = create_secured(&name, "D:(A;;0x20005;;;WD)");
    uint32_t any = TENON_REGION_ANY_OWNER;
    CHECK_STATUS(region_try_open(DESC(.name = name.text, .flags = any)),
                 TENON_ERR_PERMISSION_DENIED);
    CHECK_STATUS(region_try_create(DESC(.name = name.text, BYTES(1))), TENON_ERR_ALREADY_EXISTS);
    tenon_region *view =
        region_open(DESC(.name = name.text, .flags = any | TENON_REGION_READ_ONLY));
    CHECK_STATUS(tenon_region_wait(view, 0, 0, MILLISECOND, NULL, NULL), TENON_ERR_TIMEOUT);
    CHECK_OK(tenon_region_release(view));
    CHECK_WINDOWS(CloseHandle(section));
}

NTSTATUS NTAPI NtOpenDirectoryObject(HANDLE *, ACCESS_MASK, OBJECT_ATTRIBUTES *);
NTSTATUS NTAPI NtQueryDirectoryObject(HANDLE, void *, ULONG, BOOLEAN, BOOLEAN, ULONG *, ULONG *);
NTSTATUS NTAPI NtCreateDirectoryObject(HANDLE *, ACCESS_MASK, OBJECT_ATTRIBUTES *);

/* Opens the folder of a session's objects. Session 0 has the services and the global names. */
static HANDLE open_objects_of(DWORD session) {
    enum { DIRECTORY_QUERY_RIGHT = 1 };
    char text[64];
    snprintf(text, sizeof text, "\\Sessions\\BNOLINKS\\%lu", session);
    UNICODE_STRING path;
    RtlInitUnicodeString(&path, system_wide(text));
    OBJECT_ATTRIBUTES attributes = {.Length = sizeof attributes, .ObjectName = &path};
    HANDLE directory;
    CHECK_EQ(NtOpenDirectoryObject(&directory, DIRECTORY_QUERY_RIGHT, &attributes), 0);
    return directory;
}

static DWORD this_session(void) {
    DWORD session;
    CHECK_WINDOWS(ProcessIdToSessionId(GetCurrentProcessId(), &session));
    return session;
}

/* Counts a session's objects whose names contain `part`, and gives the last such name. */
static int count_objects(DWORD session, const wchar_t *part, wchar_t out_name[MAX_PATH]) {
    HANDLE directory = open_objects_of(session);
    struct {
        UNICODE_STRING name, type;
        wchar_t letters[1024];
    } entry;
    int count = 0;
    ULONG position = 0;
    while (NtQueryDirectoryObject(directory, &entry, sizeof entry, TRUE, FALSE, &position, NULL) ==
           0)
        if (wcsstr(entry.name.Buffer, part) && ++count)
            wcsncpy(out_name, entry.name.Buffer, MAX_PATH - 1);
    CHECK_WINDOWS(CloseHandle(directory));
    return count;
}

static void use_every_kind_of_event(process parent, void *name) {
    tenon_region *region = region_create(DESC(.name = name, BYTES(DATA_SIZE)));
    tenon_seat *seat;
    tenon_source *source;
    CHECK_OK(tenon_region_take_seat(region, 233, 0, &seat));
    CHECK_OK(tenon_source_create_region(region, NULL, &source));
    process_send(parent, 0);
    tenon_region_wait(region, 0, 0, TENON_WAIT_FOREVER, NULL, NULL);
}

static void a_kill_leaves_no_object(void) {
    shm_name name = shm_fresh_name();
    process child = shm_spawn(use_every_kind_of_event, &name);
    process_receive(child);
    // The seat's event shows how the names of all the region's events start.
    wchar_t prefix[MAX_PATH] = L"", last[MAX_PATH];
    uint64_t start = process_now_ns();
    while (count_objects(this_session(), L".seat.233", prefix) != 1)
        process_pause_or_give_up(child, start);
    *wcsstr(prefix, L".seat.") = 0;
    for (process_stop(child); count_objects(this_session(), prefix, last) != 3;
         process_stop(child)) {
        process_resume(child);
        process_pause_or_give_up(child, start);
    }
    process_kill(child);
    CHECK(count_objects(this_session(), prefix, last) == 0 && shm_is_gone(&name));
}

static void waits_and_seats_leave_no_handle(void) {
    tenon_region *region = region_create(DESC(BYTES(shm_page_size())));
    tenon_wait_desc watch = {.struct_size = sizeof watch, .flags = TENON_WAIT_WATCH};
    uint64_t handles = system_descriptor_count();
    for (uint64_t offset = 0; offset < 200; offset += 4) {
        tenon_seat *seat;
        CHECK_OK(tenon_region_take_seat(region, 0, 0, &seat));
        CHECK_STATUS(tenon_region_wait(region, offset, 0, MILLISECOND, &watch, NULL),
                     TENON_ERR_TIMEOUT);
        CHECK_OK(tenon_region_store(region, offset, 1));
        CHECK_OK(tenon_seat_release(seat));
    }
    CHECK_EQ(system_descriptor_count(), handles);
    CHECK_OK(tenon_region_release(region));
}

static void every_session_sees_the_seats_of_a_nameless_region(void) {
    tenon_region *region = region_create(DESC(.flags = TENON_REGION_NAMELESS, BYTES(DATA_SIZE)));
    tenon_seat *seat;
    wchar_t name[MAX_PATH];
    CHECK_OK(tenon_region_take_seat(region, 234, 0, &seat));
    CHECK_EQ(count_objects(0, L".seat.234", name), 1);
    CHECK_OK(tenon_seat_release(seat));
    CHECK_EQ(count_objects(0, L".seat.234", name), 0);
    CHECK_OK(tenon_region_release(region));
}

static void store_soon(process parent, void *name) {
    unreal_region region = unreal_map(name, DATA_SIZE, false);
    process_receive(parent);
    process_sleep_ns(20 * MILLISECOND);
    *(volatile uint32_t *)region.data = 7;
}

/* A folder of its own stands for another session's. */
static void a_handle_from_another_namespace_gives_data_and_waits_but_no_locks(void) {
    enum { DIRECTORY_ALL_RIGHTS = 0xf000f };
    shm_name name = shm_fresh_name();
    UNICODE_STRING path;
    RtlInitUnicodeString(&path, system_wide(name.text));
    HANDLE own = open_objects_of(this_session()), other;
    OBJECT_ATTRIBUTES place = {.Length = sizeof place, .RootDirectory = own, .ObjectName = &path};
    CHECK_EQ(NtCreateDirectoryObject(&other, DIRECTORY_ALL_RIGHTS, &place), 0);
    strcat(name.text, "\\memory");
    unreal_region theirs = unreal_map(name.text, DATA_SIZE, true);
    tenon_region *region = region_open(
        DESC(.os_handle = (tenon_os_handle)theirs.section, .flags = TENON_REGION_FROM_OS_HANDLE));

    process child = shm_spawn(store_soon, &name);
    process_send(child, 0);
    CHECK_OK(tenon_region_wait(region, 0, 0, LONG_TIMEOUT, NULL, NULL));
    CHECK_EQ(region_bytes(region)[0], 7);
    process_join(child);
    tenon_source *source;
    CHECK_STATUS(tenon_source_create_region(region, NULL, &source), TENON_ERR_UNSUPPORTED);
    CHECK_MESSAGE("another session");
    CHECK_OK(tenon_region_release(region));
    unreal_unmap(theirs);
    CHECK_WINDOWS(CloseHandle(other) && CloseHandle(own));
}

/* Wine lets an owner change any list, so this reads the entry that forbids it on Windows. */
static void the_owner_of_a_nameless_region_may_not_change_its_access_list(void) {
    tenon_region *region = region_create(DESC(.flags = TENON_REGION_NAMELESS, BYTES(DATA_SIZE)));
    tenon_os_handle handle;
    CHECK_OK(tenon_region_export(region, TENON_REGION_READ_ONLY, &handle));
    uint64_t descriptor[128];
    DWORD size, part = DACL_SECURITY_INFORMATION;
    char *text;
    CHECK_WINDOWS(
        GetKernelObjectSecurity((HANDLE)handle, part, descriptor, sizeof descriptor, &size));
    CHECK_WINDOWS(ConvertSecurityDescriptorToStringSecurityDescriptorA(descriptor, SDDL_REVISION_1,
                                                                       part, &text, NULL));
    CHECK(strstr(text, "(A;;RC;;;OW)") || strstr(text, "(A;;RC;;;S-1-3-4)"));
    LocalFree(text);
    os_handle_close(handle);
    CHECK_OK(tenon_region_release(region));
}

static PSID administrators(void) {
    static uint64_t sid[SECURITY_MAX_SID_SIZE / 8];
    DWORD size = sizeof sid;
    CHECK_WINDOWS(CreateWellKnownSid(WinBuiltinAdministratorsSid, NULL, sid, &size));
    return sid;
}

/* This process's token, without the administrators' group and without privileges. */
static HANDLE ordinary_token(void) {
    HANDLE own, token;
    SID_AND_ATTRIBUTES disabled = {administrators(), 0};
    CHECK_WINDOWS(OpenProcessToken(GetCurrentProcess(), TOKEN_ALL_ACCESS, &own));
    CHECK_WINDOWS(
        CreateRestrictedToken(own, DISABLE_MAX_PRIVILEGE, 1, &disabled, 0, NULL, 0, NULL, &token));
    CHECK_WINDOWS(CloseHandle(own));
    // An administrator's new objects admit only that group, so the child could not use its own.
    uint64_t user[32], list[32];
    DWORD size;
    PSID sid;
    TOKEN_DEFAULT_DACL rules = {(PACL)list};
    CHECK_WINDOWS(GetTokenInformation(token, TokenUser, user, sizeof user, &size));
    memcpy(&sid, user, sizeof sid);
    CHECK_WINDOWS(InitializeAcl(rules.DefaultDacl, sizeof list, ACL_REVISION));
    CHECK_WINDOWS(AddAccessAllowedAce(rules.DefaultDacl, ACL_REVISION, GENERIC_ALL, sid));
    CHECK_WINDOWS(SetTokenInformation(token, TokenDefaultDacl, &rules, sizeof rules));
    return token;
}

static void share_as_an_ordinary_user(process parent, void *name) {
    BOOL is_administrator;
    CHECK_WINDOWS(CheckTokenMembership(NULL, administrators(), &is_administrator));
    CHECK(!is_administrator);
    shm_name own = shm_fresh_name();
    check_same_region(own.text, own.text);
    every_session_sees_the_seats_of_a_nameless_region();
    tenon_region *region = region_open(DESC(.name = name));
    process_send(parent, 0);
    CHECK_OK(tenon_region_wait(region, 0, 0, LONG_TIMEOUT, NULL, NULL));
    CHECK_OK(tenon_region_store(region, 4, 1));
}

static void no_administrators_rights_are_needed(void) {
    shm_name name = shm_fresh_name();
    tenon_region *region = region_create(DESC(.name = name.text, BYTES(DATA_SIZE)));
    process_child_token = ordinary_token();
    process child = shm_spawn(share_as_an_ordinary_user, &name);
    CHECK_WINDOWS(CloseHandle(process_child_token));
    process_child_token = NULL;
    process_receive(child);
    process_await_sleep(child);
    CHECK_OK(tenon_region_store(region, 0, 1));
    CHECK_OK(tenon_region_wait(region, 4, 0, LONG_TIMEOUT, NULL, NULL));
    process_join(child);
    CHECK_OK(tenon_region_release(region));
}

int main(void) {
    RUN(unreal_shares_by_a_braced_guid);
    RUN(a_name_reaches_windows_as_unicode);
    RUN(the_local_prefix_changes_nothing);
    RUN(older_unreal_shares_by_a_global_name);
    RUN(other_backslashes_are_refused);
    RUN(the_name_of_another_kind_of_object_is_refused);
    RUN(only_the_committed_pages_of_a_reserved_section_are_given);
    RUN(what_windows_cannot_promise_is_refused);
    RUN(a_region_beyond_the_commit_limit_is_an_error);
    RUN(a_region_has_256_sources_at_most);
    RUN(other_libraries_are_denied_an_unpublished_region);
    RUN(a_half_made_region_is_never_opened_though_another_library_holds_it);
    RUN(the_mode_says_what_other_users_may_do);
    RUN(a_name_that_another_user_took_is_refused);
    RUN(a_section_that_allows_only_reading_is_only_read);
    RUN(a_kill_leaves_no_object);
    RUN(waits_and_seats_leave_no_handle);
    RUN(every_session_sees_the_seats_of_a_nameless_region);
    RUN(a_handle_from_another_namespace_gives_data_and_waits_but_no_locks);
    RUN(the_owner_of_a_nameless_region_may_not_change_its_access_list);
    RUN(no_administrators_rights_are_needed);
    return check_finish();
}
