"""Until the registry names `review.predict`."""

from xcaps_keras.review.predict import predict_nodules as predict_nodules
