//! The helpers that all parts' exported functions share: checks of arguments, handles and errors.

mod arguments;
mod boundary;
mod callback;
pub mod handles;
mod slots;
pub mod strided;

#[cfg(part = "region")]
pub use arguments::check_array;
#[cfg(part = "fabric")]
pub use arguments::write_array;
#[cfg(any(part = "region", part = "fabric"))]
pub use arguments::write_unless_null;
pub use arguments::{
    Extensible, MAX_LABEL_LENGTH, Out, OutArray, OutStruct, check_flags, read_array, read_desc,
    read_desc_or_default, read_label, read_path, read_str, read_value, write_text,
};
pub use boundary::{MAX_MESSAGE_SIZE, boundary, last_message, last_native};
pub use callback::UserData;
pub use handles::Handle;
pub use slots::Object;
