"""DBSCAN by great-circle distance."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from olapkit.api import Query
from olapkit.errors import OlapError, counted
from olapkit.mining.arrays import Codes, Floats
from olapkit.mining.clustering.densities import dbscan
from olapkit.mining.clustering.fitting import numbers_by_size
from olapkit.mining.clustering.models import NOISE
from olapkit.mining.clustering.settings import Settings
from olapkit.mining.levels import owners_of
from olapkit.mining.methods import method, within
from olapkit.mining.reading import no_data
from olapkit.mining.spatial.pictures import GREY, Mapped
from olapkit.mining.spatial.places import read_points
from olapkit.mining.spatial.sphere import GROUND, Length, gaps, kilometres
from olapkit.output.charts import COLORS

_MOST_LINES = 10


class SpatialClusters(Mapped):
    """`clusters` has each cluster's rows, its centre, and the distance to its farthest row."""

    clusters: pa.Table


@method
def spatial_clusters(
    q: Query,
    *,
    lat: str | None = None,
    lon: str | None = None,
    radius: Length | None = None,
    min_points: int = 5,
    keep: Sequence[str] = (),
    save_level: str | None = None,
    of: Sequence[str] = (),
    replace_level: bool = False,
) -> SpatialClusters:
    """Find dense groups of places, by DBSCAN with great-circle distances.

    The rows come back with their `cluster`, in which 0 is the largest and -1 is noise, their `role`
    and their `neighbours`. A border row joins its nearest core row. Rows without a place have NULL.

    Args:
        lat: The latitude in degrees. By default a column called lat or latitude.
        lon: The longitude. By default a column called lon, lng, long or longitude.
        radius: Kilometres, or a length such as 500m or 10mi. By default it is estimated.
        min_points: The rows within the radius that make a row a core. A row counts itself.
        keep: More columns to show.
        save_level: Write the cluster back as a level with this name.
        of: The level or key whose members get the new level, as for `cluster`.
        replace_level: Let `save_level` overwrite a level that was saved before.

    Examples:
        olapkit mine spatial-clusters airports.csv --radius 50km --plot map.html
    """
    within("min_points", min_points, 1, 10**9)
    km, owners = None if radius is None else kilometres(radius), owners_of(q, save_level, of)
    places = read_points(q, lat, lon, [*keep, *owners])
    if not len(places):
        raise no_data("No row has a place.")
    settings = Settings("dbscan", seed=0, max_k=0, radius=km, min_points=min_points)
    try:
        found = dbscan(places.points, GROUND, settings)
    except OlapError as error:
        error.fix = "give a smaller radius." if error.code == "too-large" else error.fix
        raise
    numbers = np.append(numbers_by_size(found), NOISE)[found.outcome["cluster"]]
    table = places.beside(found.outcome | {"cluster": numbers})
    clusters = _describe(places.points, numbers, found.k)
    lines = [
        f"{counted(found.k, 'cluster')} in {counted(len(places), 'place')}, with {min_points} "
        f"within {found.figures['radius']:.4g} km. Noise: {counted((numbers < 0).sum(), 'row')}.",
        *(
            f"  {each['cluster']}: {counted(each['rows'], 'row')} within {each['reach_km']:,.1f} km"
            f" of {each['lat']:.3f}, {each['lon']:.3f}"
            for each in clusters[:_MOST_LINES].to_pylist()
        ),
        *([f"  and {found.k - _MOST_LINES:,} more"] if found.k > _MOST_LINES else []),
        *places.notes(),
    ]
    if save_level:
        name = places.rows.save_level(save_level, owners, table["cluster"], replace_level)
        lines.append(f"Saved as the level {name}.")
    *colors, last = COLORS[:8]
    groups = {"noise": (numbers == NOISE, GREY), "other clusters": (numbers >= len(colors), last)}
    groups |= {f"cluster {at}": (numbers == at, color) for at, color in enumerate(colors)}
    result = SpatialClusters(q, table, lines, {}, places, groups)
    result.clusters = clusters
    return result


def _describe(points: Floats, numbers: Codes, count: int) -> pa.Table:
    points, numbers = points[numbers != NOISE], numbers[numbers != NOISE]
    x, y, z = (np.bincount(numbers, column, count) for column in points.T)
    lengths = np.maximum(np.sqrt(x * x + y * y + z * z), 1e-300)
    reach = np.zeros(count)
    np.maximum.at(reach, numbers, gaps(points, (np.array([x, y, z]) / lengths).T[numbers]))
    return pa.table(
        {
            "cluster": np.arange(count),
            "rows": np.bincount(numbers, minlength=count),
            "lat": np.degrees(np.arctan2(z, np.hypot(x, y))),
            "lon": np.degrees(np.arctan2(y, x)),
            "reach_km": reach,
        }
    )
