// The peer: the registry that a careful engine writes for itself, with the same key as Tenon's. It
// uploads each table once, outside its lock, and frees it with its last user.
#ifndef BENCHES_TABLE_REGISTRY_HPP
#define BENCHES_TABLE_REGISTRY_HPP

#include <atomic>
#include <cstring>
#include <memory>
#include <mutex>
#include <tenon.h>
#include <unordered_map>

// It must outlive its tables.
class Registry {
    struct Entry;

  public:
    static constexpr const char *NAME = "a C++ registry";

    using Table = std::shared_ptr<const Entry>;

    Table acquire(int device, const void *data, size_t size, tenon_digest digest) {
        std::shared_ptr<Entry> entry = find_or_add({digest, size, device});
        // This check is cheaper than call_once's own.
        if (!entry->is_uploaded.load(std::memory_order_acquire)) {
            std::call_once(entry->upload, [&] {
                entry->bytes.reset(new char[size]);
                std::memcpy(entry->bytes.get(), data, size);
                uploaded += size;
                entry->is_uploaded.store(true, std::memory_order_release);
            });
        }
        return entry;
    }

    size_t uploaded_bytes() const { return uploaded; }

  private:
    struct Key {
        tenon_digest digest;
        size_t size;
        int device;

        bool operator==(const Key &other) const {
            return digest.low == other.digest.low && digest.high == other.digest.high &&
                   size == other.size && device == other.device;
        }
    };

    struct Hash {
        size_t operator()(const Key &key) const noexcept { return key.digest.low; }
    };

    struct Entry {
        Entry(Registry &owner, const Key &own_key) : registry(owner), key(own_key) {}
        ~Entry() { registry.forget(key); }

        std::atomic<bool> is_uploaded{false};
        std::once_flag upload;
        std::unique_ptr<char[]> bytes;
        Registry &registry;
        Key key;
    };

    std::shared_ptr<Entry> find_or_add(const Key &key) {
        std::lock_guard<std::mutex> held(lock);
        std::weak_ptr<Entry> &slot = entries[key];
        std::shared_ptr<Entry> entry = slot.lock();
        if (!entry) {
            slot = entry = std::make_shared<Entry>(*this, key);
        }
        return entry;
    }

    // Another thread may have put a new entry in the dying one's place.
    void forget(const Key &key) {
        std::lock_guard<std::mutex> held(lock);
        auto found = entries.find(key);
        if (found != entries.end() && found->second.expired()) {
            entries.erase(found);
        }
    }

    std::mutex lock;
    std::unordered_map<Key, std::weak_ptr<Entry>, Hash> entries;
    std::atomic<size_t> uploaded{0};
};

#endif
