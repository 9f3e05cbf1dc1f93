//! Selections that do not fit.

use cutask::ErrorKind::{InvalidInput, NoContents};
use cutask::{Data, Element, Flow, Result, Runtime, Select};

use crate::support::{assert_fails, contents, test};

#[test]
fn a_bad_selection_on_the_host_is_refused_by_name() {
    test(async |_, flow| {
        let x = Data::from([1, 2, 3, 4, 5, 6]).reshape([2, 3])?.named("x");
        let (three, mut long) = (3, vec![0; 100]);
        long[77] = 4;
        let cases = [
            (Select::from(3), "index 3 is out of bounds for axis 1, of extent 3"),
            ([0, 8, 9].into(), "index 8 at position 1 of the list is out of bounds for axis 1, of extent 3"),
            (long.into(), "index 4 at position 77"),
            ((1..4).into(), "the range 1..4 of axis 1 is out of bounds for its extent of 3"),
            ((4..).into(), "the range 4.. of axis 1 is out of bounds"),
            ((..=usize::MAX).into(), "the range 0..=18446744073709551615 of axis 1 is out of bounds"),
            ((three..1).into(), "ends before it starts"),
            (Select::step(.., 0), "a step of zero"),
        ];
        for (select, message) in cases {
            assert_fails(flow.get(&x, (.., &select)), InvalidInput, &["`get`", "`x`", file!(), message]);
            assert_fails(flow.set_all(&x, (.., select), 0), InvalidInput, &["`set_all`", message]);
        }
        assert_fails(flow.get(&x, (0, 0, 0)), InvalidInput, &["3 axes", "[2, 3]"]);
        let values = Data::from([0; 3]).named("values");
        assert_fails(flow.set(&x, ..1, &values), InvalidInput, &["[1, 3]", "`values` has [3]"]);
        assert_fails(flow.get_into(&x, (.., 0), &values), InvalidInput, &["[2]", "`values` has [3]"]);

        let lists = vec![Select::from(vec![0; 1 << 16]); 4];
        assert_fails(flow.set_all(&Data::<u8>::zeros([1; 4])?, lists, 0), InvalidInput, &["overflows"]);
        assert_eq!(contents(&x).await?, [1, 2, 3, 4, 5, 6]);
        flow.fence().await
    });
}

#[test]
fn a_refused_operation_does_not_run_its_check() {
    test(async |_, flow| {
        // If the check ran, this list would fail the fence.
        let (bad, x) = (Data::<u32>::from([9]).named("bad"), Data::<u32>::from([0]).named("x"));
        let (blank, foreign) = (Data::<u32>::unwritten(1)?.named("blank"), Data::from([0]).named("foreign"));
        Runtime::new().await?.flow().prefetch(&foreign)?.await?;

        assert_fails(flow.set(&x, &bad, &x), InvalidInput, &["`x`", "another argument"]);
        assert_fails(flow.get_into(&x, &bad, &bad), InvalidInput, &["`bad`", "another argument"]);
        assert_fails(flow.get(&blank, &bad), NoContents, &["`blank`"]);
        assert_fails(flow.set_all(&blank, &bad, 0), NoContents, &["`blank`"]);
        assert_fails(flow.get(&x, &blank), NoContents, &["`blank`"]);
        assert_fails(flow.set(&x, &bad, &foreign), InvalidInput, &["`foreign`", "another runtime"]);
        flow.fence().await
    });
}

async fn fails_with<I: Element + std::fmt::Display>(flow: &Flow, list: [I; 3]) -> Result<()>
where
    for<'a> &'a Data<I>: Into<Select>,
{
    let message =
        format!("index {} at position 1 of the list is out of bounds for axis 1, of extent 4", list[1]);
    let (list, parts) = (&Data::from(list), [message.as_str(), file!()]);
    let (x, packed) = (Data::from_iter(0..8).reshape([2, 4])?, Data::from([9; 6]).reshape([2, 3])?);

    assert_fails(flow.get(&x, (.., list))?.read().await, InvalidInput, &parts);
    assert_fails(flow.get_into(&x, (.., list), &packed)?.await, InvalidInput, &parts);
    assert_fails(flow.set(&x, (.., list), &packed)?.await, InvalidInput, &parts);
    assert_fails(flow.set_all(&x, (.., list), -1)?.await, InvalidInput, &parts);
    assert_eq!((contents(&x).await?, contents(&packed).await?), ((0..8).collect(), vec![9; 6]));
    Ok(())
}

#[test]
fn a_bad_index_on_the_device_is_named_and_writes_nothing() {
    test(async |_, flow| {
        fails_with::<u32>(&flow, [3, 4, 5]).await?;
        fails_with::<u32>(&flow, [0, u32::MAX, 0]).await?;
        fails_with::<i32>(&flow, [0, -1, 9]).await?;
        fails_with::<u64>(&flow, [0, 1 << 32, 0]).await?;
        fails_with::<i64>(&flow, [0, i64::MIN, 0]).await?;
        fails_with::<usize>(&flow, [0, usize::MAX, 0]).await
    });
}

#[test]
fn the_first_bad_index_of_long_lists_is_reported() {
    test(async |_, flow| {
        // More than one turn of the check's largest grid.
        const LEN: usize = 1_100_000;
        let x = Data::<u8>::zeros([5, 2])?;
        for positions in [&[LEN - 1][..], &[1 << 20, LEN - 1], &[70_001, 131_072, 900_000], &[0, 1]] {
            let mut list = vec![1_u32; LEN];
            positions.iter().for_each(|&at| list[at] = at as u32 + 5);
            let (list, also_bad) = (Data::from(list), Data::<i64>::from([2]));
            let message = format!("index {} at position {} of the list", positions[0] + 5, positions[0]);
            assert_fails(flow.set_all(&x, &list, 1)?.await, InvalidInput, &[&message, "axis 0"]);
            assert_fails(flow.set_all(&x, (&list, &also_bad), 1)?.await, InvalidInput, &[&message, "axis 0"]);
        }
        assert_eq!(contents(&x).await?, [0; 10]);
        Ok(())
    });
}

#[test]
fn a_bad_index_is_found_when_nothing_would_move() {
    test(async |_, flow| {
        let list = Data::<u32>::from([3]);
        let (empty, x) = (Data::<f32>::zeros([0, 4])?, Data::<f32>::zeros([2, 4])?);
        assert_fails(flow.get(&empty, &list)?.read().await, InvalidInput, &["index 3", "of extent 0"]);
        assert_fails(flow.set_all(&x, (&list, ..0), 1.0)?.await, InvalidInput, &["index 3", "of extent 2"]);
        Ok(())
    });
}

#[test]
fn tasks_submitted_behind_a_bad_index_fail_with_it() {
    test(async |_, flow| {
        let (x, bad) = (Data::from([1, 2]), Data::<u32>::from([2]));
        flow.set_all(&x, &bad, 0)?;
        let later = flow.get(&x, ..)?;
        assert_fails(later.read().await, InvalidInput, &["index 2 at position 0"]);
        assert_fails(flow.fence().await, InvalidInput, &["index 2 at position 0"]);
        assert_eq!(contents(&x).await?, [1, 2]);
        Ok(())
    });
}
