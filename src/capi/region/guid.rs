//! GUIDs, which name regions, and their spellings.

use std::ffi::c_char;

use super::base::tenon_status;
use super::support::{Out, boundary, read_str, read_value, write_text};
use crate::region::{Guid, GuidForm};

/// Unreal's FGuid: the words A, B, C and D. Text starts with the first word's highest digit. All
/// zero stands for no GUID.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tenon_guid {
    /// In native byte order, so the struct's bytes are not those of a UUID.
    pub words: [u32; 4],
}

impl From<Guid> for tenon_guid {
    fn from(guid: Guid) -> Self {
        Self { words: guid.words() }
    }
}

impl From<tenon_guid> for Guid {
    fn from(guid: tenon_guid) -> Self {
        Self::from_words(guid.words)
    }
}

/// A way to spell a GUID.
pub type tenon_guid_form = u32;
/// {00112233-4455-6677-8899-AABBCCDDEEFF}, which is the name of the GUID's region.
pub const TENON_GUID_BRACED: tenon_guid_form = 0;
/// ABEiM0RVZneImaq7zN3u_w, Unreal's short form.
pub const TENON_GUID_SHORT: tenon_guid_form = 1;
/// 00112233-4455-6677-8899-aabbccddeeff, as Python's uuid module prints it.
pub const TENON_GUID_UUID: tenon_guid_form = 2;
/// 00112233445566778899AABBCCDDEEFF, Unreal's default.
pub const TENON_GUID_DIGITS: tenon_guid_form = 3;

/// The bytes that hold any form, with its terminator.
pub const TENON_GUID_TEXT_SIZE: usize = 39;

/// Makes a random GUID, which is never zero.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_SYSTEM if the system has no random bytes to give.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_guid_generate(out_guid: *mut tenon_guid) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or valid.
        unsafe { Out::new(out_guid, "out_guid") }?.write(Guid::fresh()?.into());
        Ok(())
    })
}

/// Reads any TENON_GUID_* form, with hexadecimal digits in either case. The digits may also stand
/// in parentheses or follow "urn:uuid:".
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_ARGUMENT for any other text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_guid_parse(
    text: *const c_char,
    out_guid: *mut tenon_guid,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, text) = unsafe { (Out::new(out_guid, "out_guid")?, read_str(text, "text")?) };
        out.write(
            Guid::parse(text.ok_or_else(|| error!(InvalidArgument, "text is NULL"))?)?.into(),
        );
        Ok(())
    })
}

/// Writes a GUID as terminated text into `capacity` bytes.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_BUFFER_TOO_SMALL, which TENON_GUID_TEXT_SIZE bytes never are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_guid_format(
    guid: *const tenon_guid,
    form: tenon_guid_form,
    out_text: *mut c_char,
    capacity: usize,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointer is NULL or valid.
        let guid = unsafe { read_value(guid, "guid") }?;
        ensure!(!out_text.is_null(), InvalidArgument, "out_text is NULL");
        let text = Guid::from(guid).format(match form {
            TENON_GUID_BRACED => GuidForm::Braced,
            TENON_GUID_SHORT => GuidForm::Short,
            TENON_GUID_UUID => GuidForm::Uuid,
            TENON_GUID_DIGITS => GuidForm::Digits,
            _ => return Err(error!(InvalidArgument, "form {form} is not a TENON_GUID_* constant")),
        });
        let needed = text.len() + 1;
        ensure!(
            needed <= capacity,
            BufferTooSmall,
            "{needed} bytes do not fit a capacity of {capacity}"
        );
        let mut terminated = [0; TENON_GUID_TEXT_SIZE];
        write_text(&mut terminated, &text);
        // SAFETY: the caller stated `capacity` writable bytes.
        unsafe { out_text.copy_from_nonoverlapping(terminated.as_ptr(), needed) };
        Ok(())
    })
}
