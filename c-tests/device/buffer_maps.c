/* Maps, in place and through staging. */
#include "buffer_model.h"
#include "stand_in.h"

static bool is_host(tenon_device *device) {
    tenon_device_info info = {.struct_size = sizeof info};
    CHECK_OK(tenon_device_get_info(device, &info));
    return !info.cuda_context;
}

IN_MODES(map_sees_earlier_writes_and_unmap_publishes_on_any_queue) {
    CHECK_OK(tenon_queue_fill_buffer(r->queues[2], m->buffer, 0, 64, "f", 1, NULL, NULL));
    memset(m->bytes, 'f', 64);
    uint8_t *mapped = map(r->queues[0], m->buffer, 33, 100, TENON_MAP_WRITE);
    CHECK(memcmp(mapped, m->bytes + 33, 100) == 0);
    m->bytes[83] = ++mapped[50];
    unmap(r->queues[1], m->buffer, mapped);
}

IN_MODES(invalidating_map_fetches_nothing_and_writes_all_of_its_range) {
    uint8_t *mapped = map(r->queues[2], m->buffer, 10, 20, TENON_MAP_WRITE_INVALIDATE);
    memset(mapped, 7, 20);
    memset(m->bytes + 10, 7, 20);
    unmap(r->queues[2], m->buffer, mapped);
    CHECK_EQ(info_of(m->buffer).moved_bytes, 0);
}

IN_MODES(read_map_writes_nothing_back) {
    uint8_t *mapped = map(r->queues[0], m->buffer, 0, 64, TENON_MAP_READ);
    scramble(m->bytes, 64, 1);
    put(r->queues[1], m->buffer, 0, 64, m->bytes);
    unmap(r->queues[0], m->buffer, mapped);
}

IN_MODES(buffers_in_host_memory_are_mapped_in_place) {
    tenon_buffer *view = make_view(m->buffer, 100, 100);
    tenon_buffer_info info = info_of(m->buffer);
    uint8_t *mapped = map(r->queues[0], view, 5, 10, TENON_MAP_WRITE), before = m->host[105];
    m->bytes[105] = ++mapped[0];
    CHECK(!info.host_pointer || mapped == (uint8_t *)info.host_pointer + 105);
    CHECK_OK(tenon_queue_unmap_buffer(r->queues[0], view, mapped, BLOCKING, NULL));
    CHECK_EQ(m->host[105] != before, info.mode == TENON_BUFFER_MODE_HOST_POINTER);
    CHECK_OK(tenon_buffer_release(view));
}

IN_MODES(one_offset_can_be_mapped_twice) {
    uint8_t *first = map(r->queues[0], m->buffer, 8, 8, TENON_MAP_READ);
    uint8_t *second = map(r->queues[0], m->buffer, 8, 16, TENON_MAP_WRITE);
    m->bytes[20] = ++second[12];
    unmap(r->queues[0], m->buffer, first);
    unmap(r->queues[0], m->buffer, second);
    CHECK_STATUS(tenon_queue_unmap_buffer(r->queues[0], m->buffer, first, NULL, NULL),
                 TENON_ERR_INVALID_ARGUMENT);
}

ON_BACKENDS(host_device_maps_its_own_copy_and_fetches_only_what_is_stale) {
    for (int i = 0; i < RIG_DEVICES; i++) {
        if (!is_host(r->devices[i])) {
            continue;
        }
        model m;
        make_model(r, 0, &m);
        tenon_buffer *view = make_view(m.buffer, 100, 100);
        uint8_t *first = map(r->queues[i], view, 5, 10, TENON_MAP_READ);
        uint8_t *second = map(r->queues[i], m.buffer, 110, 20, TENON_MAP_READ);
        CHECK_EQ(second, first + 5);
        CHECK(memcmp(first, m.bytes + 105, 25) == 0);
        CHECK_EQ(info_of(m.buffer).moved_bytes, i == 0 ? 0 : 25);
        unmap(r->queues[0], view, first);
        unmap(r->queues[0], m.buffer, second);
        CHECK_OK(tenon_buffer_release(view));
        finish_model(r, &m);
    }
}

IN_MODES(fetch_keeps_off_the_bytes_of_a_live_map) {
    for (int i = 0; i < RIG_DEVICES; i++) {
        uint8_t got[SIZE];
        put(r->queues[(i + 1) % RIG_DEVICES], m->buffer, 0, SIZE, m->bytes);
        uint8_t *mapped = map(r->queues[i], m->buffer, 40, 8, TENON_MAP_WRITE_INVALIDATE);
        memset(mapped, i, 8);
        CHECK_OK(tenon_queue_read_buffer(r->queues[i], m->buffer, 0, SIZE, got, BLOCKING, NULL));
        CHECK(memcmp(got, m->bytes, 40) == 0 && memcmp(got + 48, m->bytes + 48, SIZE - 48) == 0);
        unmap(r->queues[i], m->buffer, mapped);
        memset(m->bytes + 40, i, 8);
        CHECK(holds(r, m->buffer, m->bytes));
    }
}

IN_MODES(each_unmap_of_one_offset_ends_the_map_that_was_meant) {
    for (int i = 0; i < RIG_DEVICES; i++) {
        uint8_t *reading = map(r->queues[i], m->buffer, 8, 8, TENON_MAP_READ);
        uint8_t *writing = map(r->queues[i], m->buffer, 8, 16, TENON_MAP_WRITE);
        unmap(r->queues[i], m->buffer, reading);
        CHECK(holds(r, m->buffer, m->bytes));
        m->bytes[20] = ++writing[12];
        unmap(r->queues[i], m->buffer, writing);
        CHECK(holds(r, m->buffer, m->bytes));
    }
}

IN_MODES(unmap_publishes_what_its_queue_has_yet_to_copy_into_the_map) {
    tenon_buffer *source = make_buffer(r, 0, 64, NULL);
    for (int i = 0; i < RIG_DEVICES; i++) {
        tenon_queue *other = r->queues[(i + 1) % RIG_DEVICES];
        scramble(m->bytes, 64, (uint64_t)i);
        put(other, source, 0, 64, m->bytes);
        uint8_t *mapped = map(r->queues[i], m->buffer, 0, 64, TENON_MAP_WRITE_INVALIDATE), got[64];
        CHECK_OK(tenon_queue_read_buffer(other, source, 0, 64, mapped, NULL, NULL));
        unmap(other, m->buffer, mapped);
        CHECK_OK(tenon_queue_read_buffer(r->queues[i], m->buffer, 0, 64, got, BLOCKING, NULL));
        CHECK(memcmp(got, m->bytes, 64) == 0);
    }
    CHECK_OK(tenon_buffer_release(source));
}

IN_MODES(many_maps_can_be_live) {
    enum { COUNT = SIZE / 16 };
    uint8_t *maps[COUNT];
    for (int i = 0; i < COUNT; i++) {
        maps[i] = map(r->queues[i % 3], m->buffer, (uint64_t)i * 16, 16, TENON_MAP_WRITE);
        m->bytes[i * 16 + 1] = ++maps[i][1];
    }
    CHECK_EQ(info_of(m->buffer).map_count, COUNT);
    for (int i = 0; i < COUNT; i++) {
        unmap(r->queues[i % 2], m->buffer, maps[i * 7 % COUNT]);
    }
    CHECK_EQ(info_of(m->buffer).map_count, 0);
}

IN_MODES(view_does_not_inherit_its_parents_maps) {
    uint8_t *mapped = map(r->queues[0], m->buffer, 0, 8, TENON_MAP_READ);
    tenon_buffer *view = make_view(m->buffer, 0, 8);
    CHECK_STATUS(tenon_queue_unmap_buffer(r->queues[0], view, mapped, NULL, NULL),
                 TENON_ERR_INVALID_ARGUMENT);
    CHECK_STATUS(tenon_queue_unmap_buffer(r->queues[0], m->buffer, mapped + 1, NULL, NULL),
                 TENON_ERR_INVALID_ARGUMENT);
    CHECK_MESSAGE("not a live map");
    unmap(r->queues[0], m->buffer, mapped);
    CHECK_OK(tenon_buffer_release(view));
}

IN_MODES(unmap_follows_a_map_that_is_still_under_way) {
    void *mapped;
    CHECK_OK(tenon_queue_map_buffer(r->queues[0], m->buffer, 0, SIZE, TENON_MAP_WRITE, NULL,
                                    &mapped, NULL));
    unmap(r->queues[2], m->buffer, mapped);
}

IN_MODES(staging_is_not_reused_before_its_write_back) {
    for (uint64_t i = 0; i < 16; i++) {
        /* This queue never waits for the other, so only the staging block's own event keeps it from
         * being reused early. */
        uint8_t *mapped = map(r->queues[2], m->buffer, i * 64, 64, TENON_MAP_WRITE_INVALIDATE);
        memset(mapped, (int)i, 64);
        memset(m->bytes + i * 64, (int)i, 64);
        unmap(r->queues[0], m->buffer, mapped);
    }
}

IN_MODES(maps_and_unmaps_that_copy_nothing_still_obey_their_wait_lists) {
    uint8_t got[16] = {0}, *reading = map(r->queues[2], m->buffer, 0, 8, TENON_MAP_READ);
    void *writing;
    tenon_event *read;
    tenon_command_desc after = {sizeof after, TENON_COMMAND_BLOCKING, &read, 1};
    CHECK_OK(tenon_queue_read_buffer(r->queues[0], m->buffer, 64, 8, got, NULL, &read));
    CHECK_OK(tenon_queue_unmap_buffer(r->queues[2], m->buffer, reading, &after, NULL));
    CHECK(memcmp(got, m->bytes + 64, 8) == 0);
    CHECK_OK(tenon_event_release(read));
    CHECK_OK(tenon_queue_read_buffer(r->queues[0], m->buffer, 64, 16, got, NULL, &read));
    CHECK_OK(tenon_queue_map_buffer(r->queues[2], m->buffer, 0, 8, TENON_MAP_WRITE_INVALIDATE,
                                    &after, &writing, NULL));
    CHECK(memcmp(got, m->bytes + 64, 16) == 0);
    CHECK_OK(tenon_event_release(read));
    memcpy(writing, m->bytes, 8);
    unmap(r->queues[2], m->buffer, writing);
}

ON_BACKENDS(release_writes_back_a_live_map_and_its_staging_serves_the_next_buffer) {
    model m;
    make_model(r, 0, &m);
    tenon_buffer *view = make_view(m.buffer, 0, 64);
    uint8_t *first = map(r->queues[0], view, 0, 64, TENON_MAP_WRITE);
    m.bytes[0] = ++first[0];
    CHECK_OK(tenon_buffer_release(view));
    for (uint64_t size = 1; size <= SIZE; size *= 2) {
        CHECK_EQ(map(r->queues[0], m.buffer, 0, size, TENON_MAP_WRITE), first);
        CHECK_OK(tenon_queue_unmap_buffer(r->queues[0], m.buffer, first, BLOCKING, NULL));
    }
    finish_model(r, &m);
}

ON_BACKENDS(borrowed_memory_gets_the_writes_of_a_map_that_its_release_ends) {
    for (int i = 0; i < RIG_DEVICES; i++) {
        model m;
        make_model(r, 0, &m);
        uint64_t address;
        tenon_buffer *import;
        CHECK_OK(tenon_buffer_export(m.buffer, r->devices[0], &address));
        CHECK_OK(tenon_buffer_import(r->context, r->devices[0], address, BUFFER_DESC(.size = SIZE),
                                     &import));
        m.bytes[9] = ++map(r->queues[i], import, 8, 8, TENON_MAP_WRITE)[1];
        CHECK_OK(tenon_buffer_release(import));
        finish_model(r, &m);
    }
}

IN_MODES(a_map_can_end_after_its_queue) {
    for (int i = 0; i < RIG_DEVICES; i++) {
        tenon_queue *queue;
        CHECK_OK(tenon_queue_create(r->context, r->devices[i], NULL, &queue));
        uint8_t *mapped = map(queue, m->buffer, 8, 8, TENON_MAP_WRITE);
        CHECK_OK(tenon_queue_release(queue));
        m->bytes[9] = ++mapped[1];
        CHECK_OK(tenon_buffer_unmap(m->buffer, mapped));
        CHECK_STATUS(tenon_buffer_unmap(m->buffer, mapped), TENON_ERR_INVALID_ARGUMENT);
        CHECK(holds(r, m->buffer, m->bytes));
    }
}

ON_BACKENDS(idle_staging_is_pinned_and_bounded) {
    enum { MIB = 1 << 20, BLOCK = 64 * MIB, COUNT = 8 };
    if (!r->cuda || !have_stand_in()) {
        return; /* Only the stand-in counts pinned bytes. */
    }
    uint64_t before = stand_in->counts().pinned_bytes;
    tenon_buffer *buffer = make_buffer(r, 0, BLOCK, NULL);
    for (int i = 0; i < COUNT; i++) {
        map(r->queues[0], buffer, 0, BLOCK, TENON_MAP_WRITE_INVALIDATE);
    }
    CHECK_EQ(stand_in->counts().pinned_bytes - before, COUNT * BLOCK);
    CHECK_OK(tenon_buffer_release(buffer));
    CHECK_EQ(stand_in->counts().pinned_bytes - before, 256 * MIB + BLOCK);
}

int main(void) {
    RUN(map_sees_earlier_writes_and_unmap_publishes_on_any_queue);
    RUN(invalidating_map_fetches_nothing_and_writes_all_of_its_range);
    RUN(read_map_writes_nothing_back);
    RUN(buffers_in_host_memory_are_mapped_in_place);
    RUN(one_offset_can_be_mapped_twice);
    RUN(host_device_maps_its_own_copy_and_fetches_only_what_is_stale);
    RUN(fetch_keeps_off_the_bytes_of_a_live_map);
    RUN(each_unmap_of_one_offset_ends_the_map_that_was_meant);
    RUN(unmap_publishes_what_its_queue_has_yet_to_copy_into_the_map);
    RUN(many_maps_can_be_live);
    RUN(view_does_not_inherit_its_parents_maps);
    RUN(unmap_follows_a_map_that_is_still_under_way);
    RUN(staging_is_not_reused_before_its_write_back);
    RUN(maps_and_unmaps_that_copy_nothing_still_obey_their_wait_lists);
    RUN(release_writes_back_a_live_map_and_its_staging_serves_the_next_buffer);
    RUN(borrowed_memory_gets_the_writes_of_a_map_that_its_release_ends);
    RUN(a_map_can_end_after_its_queue);
    RUN(idle_staging_is_pinned_and_bounded);
    return check_finish();
}
